"""Learn one figure for each combination of some columns' values: a mean label, or a mean number."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from personas.ingest.levels import FEWEST_SHARING

_FOLDS = 5
_PRIOR_ROWS = 10  # with the mean label of all rows, which every combination gets beside its own
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Cross:
    """Hold the figures of the combinations that were seen, by a hash of their values."""

    positions: tuple[int, ...]  # among the features
    keys: np.ndarray
    figures: np.ndarray
    rows: np.ndarray  # behind each figure, counted up to `FEWEST_SHARING`
    numerator: int | None = None  # the number of which the figure is a mean, if not of the label

    @classmethod
    def of_label(
        cls, features: np.ndarray, positions: tuple[int, ...], label: np.ndarray, weight: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Learn the mean labels. Also return each row's own, learnt without its fold."""
        codes, keys = pd.factorize(_keys(features, positions))
        cell, size = codes * _FOLDS + np.arange(len(codes)) % _FOLDS, len(keys) * _FOLDS
        centred = label - np.average(label, weights=weight)
        by_cell = [np.bincount(cell, each, size) for each in (weight * centred, weight)]
        sums, weights = (each.reshape(-1, _FOLDS).sum(axis=1) for each in by_cell)
        unseen = (sums[codes] - by_cell[0][cell]) / (
            weights[codes] - by_cell[1][cell] + _PRIOR_ROWS
        )
        means = (sums / (weights + _PRIOR_ROWS)).astype(np.float32)
        return cls(positions, keys, means, _counted(codes, len(keys))), unseen

    @classmethod
    def of_number(
        cls, features: np.ndarray, category: int, number: int, values: np.ndarray
    ) -> Self:
        """Learn the mean of a number in each level that has five values of it."""
        is_filled = np.isfinite(values[number])
        codes, keys = pd.factorize(_keys(features[is_filled], (category,)))
        means = np.bincount(codes, values[number, is_filled]) / np.bincount(codes)
        return cls((category,), keys, means, _counted(codes, len(keys)), number).shareable()

    def shareable(self) -> Self:
        """Forget every combination that fewer than five rows have. It then counts as unseen."""
        kept = self.rows >= FEWEST_SHARING
        order = np.flatnonzero(kept)[self.keys[kept].argsort()]  # so as not to follow the rows
        return replace(
            self, keys=self.keys[order], figures=self.figures[order], rows=self.rows[order]
        )

    def results(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return each row's mean label, or the ratio of its number to the mean of its level."""
        place = self._index.get_indexer(_keys(features, self.positions))
        found = self._with_unseen[place]
        return np.asarray(found if self.numerator is None else values[self.numerator] / found)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)

    @cached_property
    def _with_unseen(self) -> np.ndarray:
        return np.append(self.figures, 0 if self.numerator is None else np.nan)


def _keys(features: np.ndarray, positions: tuple[int, ...]) -> np.ndarray:
    keys = np.zeros(len(features), np.uint64)
    for at in positions:
        keys = (keys + features[:, at].astype(np.float32).view(np.uint32)) * _MIXER
        keys ^= keys >> np.uint64(29)
    return keys


def _counted(codes: np.ndarray, levels: int) -> np.ndarray:
    return np.bincount(codes, minlength=levels).clip(max=FEWEST_SHARING).astype(np.uint8)
