"""Everything between a row's features and its pick, blend and interval."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from personas.config import Rule
from personas.method import clusters, rules
from personas.method.clusters import Personas
from personas.method.examples import with_stand_ins
from personas.method.familiar import Familiar, remoteness
from personas.method.index import NeighbourIndex, Neighbours
from personas.method.rules import Memory
from personas.method.space import Space

_CHUNK_ROWS = 2_000
_CHUNK_CELLS = 4_000_000  # bounds the (rows, neighbours, algorithms) arrays


class Ballot(BaseModel, frozen=True):
    rule: Rule
    k: int

    @property
    def name(self) -> str:
        return f"{self.rule}_k{self.k}"


class Policy(BaseModel, frozen=True):
    """What the validation rows decided. Without a ballot, every row goes by the `standing`."""

    standing: tuple[int, ...]  # the algorithms, best on train rows first
    widest_k: int
    pick: Ballot | None = None
    blend: Ballot | None = None
    penalties: tuple[float, ...] = (0,)
    coverage: float = 0.9
    stretch: float = 1

    @classmethod
    def untuned(
        cls, mean_errors: np.ndarray, widest_k: int, penalties: np.ndarray | None = None
    ) -> "Policy":
        penalties = np.zeros_like(mean_errors) if penalties is None else penalties
        standing = np.argsort(mean_errors + penalties, kind="stable")
        return cls(standing=standing.tolist(), widest_k=widest_k, penalties=penalties.tolist())


@dataclass(frozen=True)
class Evidence:
    """Rows with their neighbours looked up, from which any ballot can be counted."""

    features: np.ndarray
    embedding: np.ndarray
    expected: np.ndarray
    predictions: np.ndarray | None
    neighbours: Neighbours
    memory: Memory

    def ranking(self, ballot: Ballot | None, policy: Policy) -> np.ndarray:
        """The algorithms' positions, best first."""
        if ballot is None:
            return np.tile(policy.standing, (len(self.features), 1))
        nearest = self.neighbours.nearest(ballot.k)
        penalties = np.array(policy.penalties)
        return rules.rank(ballot.rule, nearest, self.memory, self.expected, penalties)

    def pick(self, ballot: Ballot | None, policy: Policy) -> np.ndarray:
        return self.ranking(ballot, policy)[:, 0]

    def expected_errors(self, ballot: Ballot | None) -> np.ndarray:
        if ballot is None:
            return np.tile(self.memory.errors.mean(axis=0, dtype=float), (len(self.features), 1))
        nearest = self.neighbours.nearest(ballot.k)
        return rules.expected_errors(ballot.rule, nearest, self.memory, self.expected)

    def blend(self, ballot: Ballot | None, policy: Policy) -> np.ndarray:
        """The median of the replayed labels."""
        assert self.predictions is not None
        if ballot is None:
            return self.predictions[:, policy.standing[0]]
        nearest = self.neighbours.nearest(ballot.k)
        [median] = rules.replayed_quantiles(ballot.rule, nearest, self.memory, [0.5])
        return self.predictions[:, 0] + self.expected[:, 0] + median

    def reach(self, policy: Policy, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """How far the replayed labels spread below and above their median."""
        tail = (1 - policy.coverage) / 2
        low, median, high = rules.replayed_quantiles(
            "replay", self.neighbours, self.memory, [tail, 0.5, 1 - tail]
        ).astype(np.float64)
        floor = 0.01 * scale  # calibration cannot stretch a width of 0
        return median - low + floor, high - median + floor


@dataclass(frozen=True)
class Selector:
    space: Space
    index: NeighbourIndex
    memory: Memory
    policy: Policy
    personas: Personas | None = None
    familiar: Familiar = Familiar()  # noqa: RUF009, it is immutable

    def consult(self, features: np.ndarray, predictions: np.ndarray | None) -> Iterator[Evidence]:
        """The evidence on these rows, a chunk at a time."""
        cells_a_row = self.policy.widest_k * len(self.policy.standing)
        size = min(_CHUNK_CELLS // cells_a_row + 1, _CHUNK_ROWS)
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            seen = None if predictions is None else with_stand_ins(predictions[rows])
            placed = self.space.place(features[rows], seen)
            neighbours = self.index.search(placed.embedding, self.policy.widest_k)
            yield Evidence(
                features[rows], placed.embedding, placed.expected, seen, neighbours, self.memory
            )

    def decide(self, features: np.ndarray, predictions: np.ndarray | None) -> dict[str, np.ndarray]:
        chunks = [self.read(evidence) for evidence in self.consult(features, predictions)]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def read(self, evidence: Evidence) -> dict[str, np.ndarray]:
        """Each row's `ranking`, and the columns of a selection that need no regressor."""
        policy, view, remote = self.policy, self.space.view, remoteness(evidence.neighbours)
        decided = {"ranking": evidence.ranking(policy.pick, policy)}
        if view.costs:
            regrets = evidence.expected_errors(policy.pick)
            decided["prediction"] = np.take_along_axis(regrets, decided["ranking"], 1)[:, 0]
        if view.method == "informed":
            blend = evidence.blend(policy.blend, policy)
            below, above = evidence.reach(policy, view.baseline.scale)
            lower, upper = blend - policy.stretch * below, blend + policy.stretch * above
            decided |= {"blend": blend, "lower": lower, "upper": upper}
        if self.personas:
            decided["persona"] = self.personas.assign(
                evidence.features, self.profiles(evidence.neighbours)
            )
        return decided | {
            "remoteness": remote / self.familiar.mean,
            "unusual": self.familiar.is_unusual(evidence.features, remote),
        }

    def profiles(self, neighbours: Neighbours) -> np.ndarray:
        return clusters.profiles(neighbours, self.memory, self.space.view.baseline.scale)
