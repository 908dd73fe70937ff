"""Apply the trained encoder in NumPy, so that selection needs no torch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from personas.features.categories import Category
from personas.ingest.levels import FEWEST_SHARING

BINS = 48
RESOLUTIONS = (16, 128, 1_024, 8_192)  # the numbers of bins that a large table can have

_CHUNK_ROWS = 256  # few enough to stay in the processor's cache


@dataclass(frozen=True)
class Binning:
    """Map each column to its place among its own quantiles, from 0 to the number of bins.

    A large table's `categories` follow as further columns. Each holds the row's place in one
    table of all their levels.
    """

    edges: np.ndarray  # (columns, bins + 1), with repeats where a column has few values
    categories: tuple[Category, ...] = ()

    @classmethod
    def fit(cls, inputs: np.ndarray, bins: int = BINS) -> "Binning":
        """Find the edges. The outer ones leave four rows beyond, and so are no one's extreme."""
        outer = min((FEWEST_SHARING - 1) / max(len(inputs) - 1, 1), 0.25)
        levels = np.linspace(outer, 1 - outer, bins + 1)
        return cls(np.quantile(inputs, levels, axis=0, method="nearest").T)

    @classmethod
    def fine(cls, sample: np.ndarray, most: float, categories: tuple[Category, ...]) -> "Binning":
        """Find the edges of the finest resolution that has at `most` so many bins."""
        most = min(most, len(sample) / FEWEST_SHARING)
        bins = max((each for each in RESOLUTIONS if each <= most), default=RESOLUTIONS[0])
        return cls(cls.fit(sample, bins).edges, categories)

    @property
    def level_starts(self) -> np.ndarray:
        """Return where each category starts in the table of levels, and that table's length."""
        return np.cumsum([0, *(len(each.keys) + 1 for each in self.categories)])

    def transform(self, inputs: np.ndarray) -> np.ndarray:
        """Return each number's place among its bins, and then each category's level.

        `inputs` may be just the leading columns.
        """
        places = np.empty(inputs.shape[::-1], np.float32)
        for position, column in enumerate(np.ascontiguousarray(inputs.T)):
            places[position] = np.interp(column, *self._knots[position])
        starts = zip(self.categories, self.level_starts, strict=False)
        levels = [each.codes(inputs) + start for each, start in starts]
        return np.ascontiguousarray(np.vstack([places, *levels], dtype=np.float32).T)

    @cached_property
    def _knots(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each column's different edges, and their places."""
        bins = self.edges.shape[1] - 1
        return [(edges, np.linspace(0, bins, len(edges))) for edges in map(np.unique, self.edges)]


@dataclass(frozen=True)
class Encoder:
    """Embed rows by a ReLU network with a linear output.

    With `curves`, each column is bent first. With `vectors`, the inputs after those are levels,
    and each is replaced by its vector.
    """

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    curves: np.ndarray | None = None  # (columns, bins + 2, channels): values at the bin edges
    shortcut: np.ndarray | None = None  # a linear map beside the layers, added to their output
    vectors: np.ndarray | None = None  # (levels, channels)

    def embed(self, inputs: np.ndarray) -> np.ndarray:
        starts = range(_CHUNK_ROWS, len(inputs), _CHUNK_ROWS)
        return np.vstack([self._embed(chunk) for chunk in np.split(inputs, starts)])

    def _embed(self, inputs: np.ndarray) -> np.ndarray:
        # Double precision, so that the size of a batch cannot move a row's rounded embedding.
        values = inputs.astype(np.float64)
        if self.curves is not None:
            values = bent(values[:, : len(self.curves)], self.curves).reshape(len(inputs), -1)
            if self.vectors is not None:
                vectors = self.vectors[inputs[:, len(self.curves) :].astype(np.intp)]
                values = np.hstack([values, vectors.reshape(len(inputs), -1)])
        direct = 0 if self.shortcut is None else values @ self.shortcut.T
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            values = np.maximum(values @ weight.T + bias, 0)
        return values @ self.weights[-1].T + self.biases[-1] + direct


def bent(places: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Read each column's curves at its place. The result is (rows, columns, channels)."""
    below, (columns, edges, channels) = places.astype(np.intp), curves.shape
    heights, positions = curves.reshape(-1, channels), below + edges * np.arange(columns)
    start, end = heights.take(positions, axis=0), heights.take(positions + 1, axis=0)
    return np.asarray(start + (end - start) * (places - below)[..., None])
