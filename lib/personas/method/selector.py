"""Everything between a row's features and its pick, blend and interval."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from personas.config import Rule
from personas.method import rules
from personas.method.index import NeighbourIndex, Neighbours
from personas.method.rules import Memory
from personas.method.space import Space

_CHUNK_ROWS = 2_000  # bounds the (rows, neighbours, algorithms) arrays


class Ballot(BaseModel, frozen=True):
    rule: Rule
    k: int

    @property
    def name(self) -> str:
        return f"{self.rule}_k{self.k}"


class Policy(BaseModel, frozen=True):
    """What the validation rows decided. A missing ballot means: use the `fallback` regressor."""

    fallback: int
    widest_k: int
    pick: Ballot | None = None
    blend: Ballot | None = None
    penalties: tuple[float, ...] = (0,)
    coverage: float = 0.9
    stretch: float = 1


@dataclass(frozen=True)
class Evidence:
    """Rows with their neighbours looked up, from which any ballot can be counted."""

    embedding: np.ndarray
    expected: np.ndarray
    predictions: np.ndarray | None
    neighbours: Neighbours
    memory: Memory

    def pick(self, ballot: Ballot | None, policy: Policy) -> np.ndarray:
        if ballot is None:
            return np.full(len(self.embedding), policy.fallback)
        nearest = self.neighbours.nearest(ballot.k)
        penalties = np.array(policy.penalties)
        return rules.choose(ballot.rule, nearest, self.memory, self.expected, penalties)

    def blend(self, ballot: Ballot | None, policy: Policy) -> np.ndarray:
        """The median of the replayed labels."""
        assert self.predictions is not None
        if ballot is None:
            return self.predictions[:, policy.fallback]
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
    personas: np.ndarray  # the centre of each

    def consult(self, features: np.ndarray, predictions: np.ndarray | None) -> Iterator[Evidence]:
        """The evidence on these rows, a chunk at a time."""
        for start in range(0, len(features), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            seen = None if predictions is None else predictions[rows]
            placed = self.space.place(features[rows], seen)
            neighbours = self.index.search(placed.embedding, self.policy.widest_k)
            yield Evidence(placed.embedding, placed.expected, seen, neighbours, self.memory)

    def decide(self, features: np.ndarray, predictions: np.ndarray | None) -> dict[str, np.ndarray]:
        """`choice` and `persona` for each row; with `informed`, `blend`, `lower` and `upper`."""
        chunks = [self._decide(evidence) for evidence in self.consult(features, predictions)]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _decide(self, evidence: Evidence) -> dict[str, np.ndarray]:
        policy = self.policy
        to_centres = np.square(evidence.embedding[:, None] - self.personas).sum(axis=2)
        decided = {
            "choice": evidence.pick(policy.pick, policy),
            "persona": to_centres.argmin(axis=1).astype(np.int32),
        }
        if self.space.view.method != "informed":
            return decided
        blend = evidence.blend(policy.blend, policy)
        below, above = evidence.reach(policy, self.space.view.baseline.scale)
        lower, upper = blend - policy.stretch * below, blend + policy.stretch * above
        return decided | {"blend": blend, "lower": lower, "upper": upper}
