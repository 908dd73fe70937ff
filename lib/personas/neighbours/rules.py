"""Define the rules by which a row's neighbours choose an algorithm."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from pydantic import BaseModel
from scipy.stats import rankdata

from personas.config import RuleName
from personas.neighbours.index import Neighbours


class Kernel(Enum):
    """Say how a neighbour's weight falls with its distance."""

    UNIFORM = auto()
    INVERSE_SQUARE = auto()
    SOFTMAX = auto()  # of minus the distance, as in training through neighbours


class Evidence(Enum):
    """Say what the neighbours contribute."""

    PLACES = auto()  # how each of them ranks the algorithms
    ERRORS = auto()
    ERRORS_AND_BASE_MODEL = auto()  # their errors, mixed with the base model's estimate of them
    REPLAY = auto()  # their residuals or classes, as outcomes that this row may have


@dataclass(frozen=True)
class Rule:
    kernel: Kernel
    evidence: Evidence

    @property
    def is_trained_for(self) -> bool:
        """Tell whether it needs an encoder that learnt the scale of its distances."""
        return self.kernel is Kernel.SOFTMAX


RULES: dict[RuleName, Rule] = {
    "vote": Rule(Kernel.UNIFORM, Evidence.PLACES),
    "mean_error": Rule(Kernel.UNIFORM, Evidence.ERRORS),
    "weighted": Rule(Kernel.INVERSE_SQUARE, Evidence.ERRORS),
    "weighted_anchor": Rule(Kernel.INVERSE_SQUARE, Evidence.ERRORS_AND_BASE_MODEL),
    "replay": Rule(Kernel.UNIFORM, Evidence.REPLAY),
    "weighted_replay": Rule(Kernel.INVERSE_SQUARE, Evidence.REPLAY),
    "softmax_replay": Rule(Kernel.SOFTMAX, Evidence.REPLAY),
}


class NeighbourRule(BaseModel, frozen=True, extra="forbid"):
    """Apply a rule to the `k` nearest neighbours."""

    rule: RuleName
    k: int
    floor: float = 0.01  # of squared distances: it keeps one duplicate from silencing the rest
    base_share: float = 0.55  # where the base model is among the evidence

    @property
    def name(self) -> str:
        return f"{self.rule}_k{self.k}"

    @property
    def evidence(self) -> Evidence:
        return RULES[self.rule].evidence

    def closeness(self, neighbours: Neighbours) -> np.ndarray:
        """Return the neighbours' weights, with the shape (rows, k). They need not add up to 1."""
        squared = neighbours.distances[:, : self.k].astype(np.float64)
        match RULES[self.rule].kernel:
            case Kernel.UNIFORM:
                return np.ones_like(squared)
            case Kernel.INVERSE_SQUARE:
                return 1 / (squared + self.floor * squared[:, -1:] + 1e-30)
            case Kernel.SOFTMAX:
                return np.asarray(np.exp(np.sqrt(squared[:, :1]) - np.sqrt(squared)))


def vote(errors: np.ndarray) -> np.ndarray:
    """Rank the algorithms by how often they are best among the neighbours (Tyrrell et al., 2020).

    A tie goes to the most second places, then third, and so on, and last to the pool's order.
    `errors` is (rows, neighbours, algorithms); equal errors share the better place.
    """
    # Whoever has more of the better places has the smaller list of places, once it is sorted.
    places = np.sort(rankdata(errors, "min", axis=2).astype(np.int32), axis=1)
    return np.lexsort(places.swapaxes(0, 1)[::-1])
