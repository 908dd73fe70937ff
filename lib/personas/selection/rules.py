"""Turn a row's neighbours into a choice of algorithm, and into a sample of likely labels."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from scipy.stats import rankdata

from personas.config import Rule
from personas.selection.neighbours import Neighbours
from personas.selection.space import Placed
from personas.tasks.losses import Loss, quantiles


class NeighbourRule(BaseModel, frozen=True):
    rule: Rule
    k: int
    floor: float = 0.01  # of squared distances: it keeps one exact twin from silencing the rest
    anchor_share: float = 0.55  # in `weighted_anchor`

    @property
    def name(self) -> str:
        return f"{self.rule}_k{self.k}"

    def weights(self, neighbours: Neighbours) -> np.ndarray:
        """Equal, by inverse squared distance, or as in training. Each row's add up to 1."""
        squared = neighbours.distances[:, : self.k].astype(np.float64)
        raw = np.ones_like(squared)
        if "weighted" in self.rule:
            raw = 1 / (squared + self.floor * squared[:, -1:] + 1e-30)
        elif "softmax" in self.rule:
            raw = np.exp(np.sqrt(squared[:, :1]) - np.sqrt(squared))
        return raw / raw.sum(axis=1, keepdims=True)


class Policy(BaseModel, frozen=True):
    """What the validation rows decided. Without a rule, every row goes by the `standing`."""

    standing: tuple[int, ...]  # the algorithms, best on train rows first
    widest_k: int
    pick: NeighbourRule | None = None
    blend: NeighbourRule | None = None
    penalties: tuple[float, ...] = (0,)
    spread: Rule = "replay"  # the weights that shape the interval
    coverage: float = 0.9
    stretch: float = 1
    least_reach: float = 0.01  # of the single best's error; calibration cannot stretch a 0


@dataclass(frozen=True)
class IndexedRows:
    """What is known of each, in the index's order."""

    errors: np.ndarray
    leftover: np.ndarray
    keys: np.ndarray | None = None  # a hash of each row's id


@dataclass(frozen=True)
class Neighbourhoods:
    """Rows with their neighbours looked up, to which any rule can be applied."""

    features: np.ndarray
    predictions: np.ndarray | None
    placed: Placed
    neighbours: Neighbours
    indexed: IndexedRows
    loss: Loss

    def ranking(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray:
        """The algorithms' positions, best first."""
        if by is None:
            return np.tile(policy.standing, (len(self.features), 1))
        if by.rule == "vote":
            return vote(self.indexed.errors[self.neighbours.positions[:, : by.k]])
        return np.argsort(self.expected_errors(by) + policy.penalties, axis=1, kind="stable")

    def pick(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray:
        return self.ranking(by, policy)[:, 0]

    def expected_errors(self, by: NeighbourRule | None) -> np.ndarray:
        if by is None:
            return np.tile(self.indexed.errors.mean(axis=0, dtype=float), (len(self.features), 1))
        nearest, weights = self.neighbours.positions[:, : by.k], by.weights(self.neighbours)
        anchored = self.placed.expected
        if "replay" in by.rule:
            return self.loss.expected(
                anchored[:, None] + self.indexed.leftover[nearest], weights, 0
            )
        means: np.ndarray = (weights[:, None] @ self.indexed.errors[nearest])[:, 0]
        return means + by.anchor_share * (anchored - means) if "anchor" in by.rule else means

    def blend(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray:
        """The best estimate under the replayed labels."""
        assert self.predictions is not None
        if by is None:
            return self.predictions[:, policy.standing[0]]
        anchored = self.predictions[:, 0] + self.placed.expected[:, 0]
        return anchored + self.loss.best_estimate(*self._replayed(by))

    def reach(self, policy: Policy, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """How far the replayed labels spread below and above their median."""
        tail, floor = (1 - policy.coverage) / 2, policy.least_reach * scale
        replayed = self._replayed(NeighbourRule(rule=policy.spread, k=policy.widest_k))
        low, median, high = quantiles(*replayed, [tail, 0.5, 1 - tail]).astype(np.float64)
        return median - low + floor, high - median + floor

    def _replayed(self, by: NeighbourRule) -> tuple[np.ndarray, np.ndarray]:
        nearest = self.neighbours.positions[:, : by.k]
        return self.indexed.leftover[nearest, 0], by.weights(self.neighbours)


def vote(errors: np.ndarray) -> np.ndarray:
    """The algorithms by how often they are best among the neighbours (Tyrrell et al., 2020).

    A tie goes to the most second places, then third, and so on, and last to the pool's order.
    `errors` is (rows, neighbours, algorithms); equal errors share the better place.
    """
    # Whoever has more of the better places has the smaller list of places, once it is sorted.
    places = np.sort(rankdata(errors, "min", axis=2).astype(np.int32), axis=1)
    return np.lexsort(places.swapaxes(0, 1)[::-1])
