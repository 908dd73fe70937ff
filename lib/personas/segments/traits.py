"""Measure what a user would act on in a group of rows, and how two groups differ in that.

There are four things: which algorithm wins, which ones fail, and how large or biased the error is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from personas.tasks.significance import effective_blocks, half_width, influence

# The least differences that are worth acting on. All but the bias are ratios.
_SIZE, _FAILING, _WINNING, _BIAS = np.log(1.3), np.log(1.3), np.log(1.06), 0.35
_CUSHION = 0.02  # of the single best's error; it keeps tiny errors from seeming far apart


class Difference(NamedTuple):
    trait: Literal["size", "bias", "algorithm", "winner"]
    algorithm: int
    amount: float  # above 0, the first group has more error
    strength: float  # from 1 on, it is both worth acting on and beyond the noise


@dataclass(frozen=True)
class Group:
    """Hold the totals of a group of rows.

    `sums` has a row for each block: its weight, its shortfall, and each algorithm's error.

    The shortfall is how far labels lie above the single best's predictions, in its usual misses.
    """

    sums: np.ndarray

    def __add__(self, other: "Group") -> "Group":
        return Group(self.sums + other.sums)

    @property
    def sizes(self) -> np.ndarray:
        return self.sums[:, 0]

    @property
    def bias(self) -> float:
        return float(self.sums[:, 1].sum() / self.sizes.sum())

    @property
    def errors(self) -> np.ndarray:
        return np.asarray(self.sums[:, 2:].sum(axis=0) / self.sizes.sum())

    def _traits(self, cushion: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the bias and the log of each error, and each block's influence on them."""
        errors = self.errors + cushion
        pulls = influence(self.sums[:, 1:], self.sizes) / np.r_[1, errors]
        return np.r_[self.bias, np.log(errors)], pulls

    def winner(self, usable: Sequence[int]) -> int:
        return min(usable, key=self.errors.__getitem__)

    def differences(
        self, other: "Group", best: int, usable: Sequence[int], confidence: float
    ) -> list[Difference]:
        """List the differences among the `usable` algorithms, with the strongest first.

        `best` is the single best algorithm.
        """
        if not (self.sizes.any() and other.sizes.any()):
            return []
        cushion = _CUSHION * (self + other).errors[best] or 1.0
        (values, pulls), (others, other_pulls) = (each._traits(cushion) for each in (self, other))
        blocks = min(effective_blocks(each.sizes) for each in (self, other))
        bias, *error = np.eye(len(values))
        ours, theirs = self.winner(usable), other.winner(usable)

        def measured(trait: Any, algorithm: int, contrast: np.ndarray, least: float) -> Difference:
            amount = float((values - others) @ contrast)
            noise = float(half_width((pulls - other_pulls) @ contrast, blocks, confidence))
            return Difference(trait, algorithm, amount, abs(amount) / max(least, noise))

        found = [
            measured("size", best, error[best], _SIZE),
            measured("bias", best, bias, _BIAS),
            measured("winner", ours, error[ours] - error[theirs], _WINNING),
            *(measured("algorithm", at, error[at] - error[best], _FAILING) for at in usable),
        ]
        return sorted(found, key=lambda each: -each.strength)
