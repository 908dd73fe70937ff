"""Hold what validation rows settle about the use of neighbours."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import logit, softmax

from personas.config import RuleName
from personas.neighbours.horizon import Horizon
from personas.neighbours.rules import NeighbourRule
from personas.tasks.losses import Correction
from personas.tasks.probabilities import logits, with_least_doubt

MISS_LEVELS = np.linspace(0.005, 0.995, 199)
Ends = tuple[float | None, float | None]


class ClassMix(BaseModel, frozen=True, extra="forbid"):
    """Say how the neighbours' votes and the base model's probabilities become the blend."""

    base_power: float = 0.5
    vote_power: float = 0.5
    prior: float = 0.02  # the base model's own vote, or a class with no other would be ruled out
    difference_weight: float = 0  # in the log-odds, of the votes less the base model's own

    def of(self, base: np.ndarray, voted: np.ndarray) -> np.ndarray:
        smoothed = np.log(voted + self.prior * base + 1e-9)
        scores = self.base_power * logits(base) + self.vote_power * smoothed
        return np.asarray(softmax(scores + self.difference_weight * (voted - base), 1))


class Policy(BaseModel, frozen=True, extra="forbid"):
    """Hold the rules in use, and their calibration. Without a rule, the overall ranking holds."""

    overall_ranking: tuple[int, ...] = ()  # the algorithms, the single best first
    widest_k: int = 0
    pick: NeighbourRule | None = None
    blend: NeighbourRule | None = None
    penalties: tuple[float, ...] = (0,)
    spread: RuleName = "replay"  # the weights that shape the interval and the expected loss
    coverage: float = 0.9
    interval_factor: float = 1
    least_spread: float = 0.01  # of the single best's error; no factor can widen a 0
    label_bounds: Ends = (None, None)  # of the interval, unless all of it lies beyond one
    label_limits: Ends = (None, None)  # that no answer crosses
    doubt: float = 0  # the probability that is always left to the classes in equal parts
    correction: Correction = Correction()  # of the blend
    mix: ClassMix = ClassMix()
    neighbour_share: float = 1  # of the way from the ensemble to the neighbours' estimate
    idle: tuple[int, ...] = ()  # members without weight, which are neither run nor picked
    ranks_by: NeighbourRule | None = None  # where there is no pick, and yet a ranking is needed
    least_share: float = 0  # of the base model's rate, below which neighbours cannot take it
    lump: float | None = None  # the lowest label, if a large share of the rows has just that
    keeps_order: bool = False  # what is served must rise or fall with some columns
    # The calibration rows' misses at the `MISS_LEVELS`, as multiples of the interval's side.
    misses: tuple[float, ...] = ()
    horizon: Horizon | None = None  # with --time, or if the model leans on a date

    @property
    def for_offers(self) -> NeighbourRule:
        """Return the rule by which a budget or exploration compares the algorithms on a row."""
        return self.pick or self.ranks_by or NeighbourRule(rule="weighted", k=self.widest_k)

    @property
    def widest(self) -> NeighbourRule:
        return NeighbourRule(rule=self.spread, k=self.widest_k)

    def possible(self, values: np.ndarray) -> np.ndarray:
        """Keep numbers within the label's limits, and probabilities to what the rows can show."""
        if values.ndim > 1:
            return with_least_doubt(values, self.doubt)
        low, high = self.label_limits
        return values.clip(-np.inf if low is None else low, np.inf if high is None else high)

    def miss_at(self, levels: Sequence[float]) -> np.ndarray:
        """Return the miss that these shares of rows stay under. The tails go on exponentially."""
        known, asked, misses = logit(MISS_LEVELS), logit(levels), np.array(self.misses)
        lower, upper = (
            np.ptp(misses[end]) / np.ptp(known[end]) for end in (np.s_[:10], np.s_[-10:])
        )
        beyond = lower * (asked - known[0]).clip(max=0) + upper * (asked - known[-1]).clip(0)
        return np.asarray(np.interp(asked, known, misses) + beyond)

    def having_seen(self, features: np.ndarray) -> Self:
        """Move the horizon on to the latest of these labelled rows."""
        return self.but(horizon=self.horizon and self.horizon.having_seen(features))

    def but(self, **changes: Any) -> Self:
        """Return a copy with these changes.

        Unlike `model_copy`, it refuses a field that is not there.
        """
        return type(self)(**dict(self) | changes)
