"""Work out sums, differences, products and ratios of a table's numbers, in their own units."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from personas.features.ranges import MISSING, decompressed

ADD, SUBTRACT, MULTIPLY, DIVIDE = OPERATIONS = range(4)
NO_OPERATION = -1

_FUNCTIONS = (np.add, np.subtract, np.multiply, np.divide)


@dataclass(frozen=True)
class Units:
    """Turn encoded features back into the numbers of the table. An empty cell becomes NaN."""

    low: np.ndarray  # by feature, the number that is coded as 0
    span: np.ndarray

    @classmethod
    def of(cls, ranges: dict[int, tuple[float, float]], width: int) -> Self:
        low, high = np.array([ranges.get(at, (0, 1)) for at in range(width)], float).T
        return cls(low, high - low)

    def values(self, features: np.ndarray) -> np.ndarray:
        """Return (features, rows)."""
        values = np.where(
            features == MISSING, np.nan, decompressed(features) * self.span + self.low
        )
        return np.ascontiguousarray(values.T)


@dataclass(frozen=True)
class Formulas:
    """Compute features from formulas of the table's numbers.

    Each formula is `(a operation b) operation c`, where the second operation may be absent.
    """

    terms: np.ndarray  # (formulas, 5): a, the first operation, b, the second, and c

    @classmethod
    def of(cls, terms: list[tuple[int, ...]]) -> Self:
        return cls(np.array(terms, int).reshape(-1, 5))

    def __len__(self) -> int:
        return len(self.terms)

    def only(self, kept: np.ndarray) -> Self:
        return replace(self, terms=self.terms[kept])

    def results(self, values: np.ndarray) -> np.ndarray:
        """Return (formulas, rows), from values of (features, rows)."""
        found = values[self.terms[:, 0]]
        for operation, operand in (self.terms[:, 1:3].T, self.terms[:, 3:].T):
            for number, function in enumerate(_FUNCTIONS):
                own = operation == number
                found[own] = function(found[own], values[operand[own]])
        return found
