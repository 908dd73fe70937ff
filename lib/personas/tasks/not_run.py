"""Fill in a performance table in which most algorithms were not run on most rows.

An absent result becomes a guess, and a present one is moved away from that guess by the inverse
of its chance to be present. If runs were left out at random, every mean over rows is then
unbiased, so all that follows can treat the table as full. A single row's figures mean little.
"""

from dataclasses import dataclass

import numpy as np

_FEWEST_FOR_A_ROW_EFFECT = 5  # algorithms; with fewer, one's absence tells of another's presence


@dataclass(frozen=True)
class NotRun:
    means: np.ndarray  # by algorithm
    shares: np.ndarray  # of the rows that it was run on

    @classmethod
    def of(cls, results: np.ndarray) -> "NotRun":
        known = np.ma.masked_invalid(results)
        return cls(known.mean(axis=0).filled(known.min()), known.count(axis=0).clip(1) / len(known))

    def filled(self, results: np.ndarray) -> np.ndarray:
        present, guess = np.isfinite(results), self.means
        if len(self.means) >= _FEWEST_FOR_A_ROW_EFFECT:  # how hard the row was for the others
            above = np.where(present, results - self.means, 0)
            others = present.sum(axis=1, keepdims=True) - present
            guess = guess + (above.sum(axis=1, keepdims=True) - above) / (others + 1)
        return np.asarray(guess + np.where(present, results - guess, 0) / self.shares)
