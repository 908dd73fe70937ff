"""The rules by which neighbours choose, and what validation rows settle about them."""

import numpy as np
from pydantic import BaseModel
from scipy.special import softmax
from scipy.stats import rankdata

from personas.config import Rule
from personas.selection.neighbours import Neighbours
from personas.tasks.losses import Correction
from personas.tasks.probabilities import logits


class NeighbourRule(BaseModel, frozen=True):
    rule: Rule
    k: int
    floor: float = 0.01  # of squared distances: it keeps one exact twin from silencing the rest
    anchor_share: float = 0.55  # in `weighted_anchor`

    @property
    def name(self) -> str:
        return f"{self.rule}_k{self.k}"

    def closeness(self, neighbours: Neighbours) -> np.ndarray:
        """Equal, by inverse squared distance, or as in training."""
        squared = neighbours.distances[:, : self.k].astype(np.float64)
        if "weighted" in self.rule:
            return 1 / (squared + self.floor * squared[:, -1:] + 1e-30)
        if "softmax" in self.rule:
            return np.asarray(np.exp(np.sqrt(squared[:, :1]) - np.sqrt(squared)))
        return np.ones_like(squared)


class ClassMix(BaseModel, frozen=True):
    """How the neighbours' votes and the anchor's probabilities become the blend."""

    anchor_power: float = 0.5
    vote_power: float = 0.5
    prior: float = 0.02  # the anchor's own vote, without which a class with none would be ruled out

    def of(self, anchor: np.ndarray, voted: np.ndarray) -> np.ndarray:
        smoothed = np.log(voted + self.prior * anchor + 1e-9)
        return np.asarray(
            softmax(self.anchor_power * logits(anchor) + self.vote_power * smoothed, 1)
        )


class Policy(BaseModel, frozen=True):
    """What the validation rows decided. Without a rule, every row goes by the `standing`."""

    standing: tuple[int, ...] = ()  # the algorithms, the single best first
    widest_k: int = 0
    pick: NeighbourRule | None = None
    blend: NeighbourRule | None = None
    penalties: tuple[float, ...] = (0,)
    spread: Rule = "replay"  # the weights that shape the interval and the expected loss
    coverage: float = 0.9
    stretch: float = 1
    least_reach: float = 0.01  # of the single best's error; calibration cannot stretch a 0
    label_bounds: tuple[float | None, float | None] = (None, None)
    correction: Correction = Correction()  # of the blend
    mix: ClassMix = ClassMix()

    @property
    def widest(self) -> NeighbourRule:
        return NeighbourRule(rule=self.spread, k=self.widest_k)


def vote(errors: np.ndarray) -> np.ndarray:
    """The algorithms by how often they are best among the neighbours (Tyrrell et al., 2020).

    A tie goes to the most second places, then third, and so on, and last to the pool's order.
    `errors` is (rows, neighbours, algorithms); equal errors share the better place.
    """
    # Whoever has more of the better places has the smaller list of places, once it is sorted.
    places = np.sort(rankdata(errors, "min", axis=2).astype(np.int32), axis=1)
    return np.lexsort(places.swapaxes(0, 1)[::-1])
