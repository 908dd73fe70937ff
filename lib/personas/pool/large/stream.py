"""Give a task every row of a large table, a shard or a share at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from personas.features.categories import Category
from personas.pool.generated.features import GeneratedFeatures
from personas.pool.problem import Sample

FOLDS = 2  # of a large table's train rows. More would cost a whole fit each
HELD = FOLDS  # the fold of the validation and test rows


def packed(
    features: np.ndarray, label: np.ndarray, weight: np.ndarray | None, fold: np.ndarray
) -> np.ndarray:
    """Put rows into the form of a shard. Single precision needs a label that is centred."""
    weight = np.ones(len(label)) if weight is None else weight
    return np.column_stack([features, label, weight, fold]).astype(np.float32)


@dataclass(frozen=True)
class RowStream:
    """Refer to stored shards of rows, each of which is a random sample of the table."""

    read: Callable[[], Iterator[np.ndarray]]  # yields every `packed` shard once, in a fixed order
    fold_rows: dict[int, int]  # the folds to take from them, and the number of rows in each
    categories: tuple[Category, ...]
    share_rows: int  # the most that a task may hold at once
    mean_weight: float | None = None  # if the rows have weights
    label_centre: float = 0  # that was taken off the labels
    label_scale: float = 1
    columns: list[int] | None = None  # the features to take, if not all
    generated: GeneratedFeatures | None = None  # from those, for LightGBM
    misleading: Sequence[Category] = ()  # of the categories; LightGBM takes these as plain numbers

    @property
    def rows(self) -> int:
        return sum(self.fold_rows.values())

    @property
    def share_count(self) -> int:
        return math.ceil(self.rows / self.share_rows)

    def without(self, *folds: int) -> Self:
        return replace(self, fold_rows={k: n for k, n in self.fold_rows.items() if k not in folds})

    def standardised(self, centre: float, scale: float) -> Self:
        """Return the stream in which a target is `(label - centre) / scale`."""
        return replace(self, label_centre=self.label_centre - centre, label_scale=scale)

    def shards(self) -> Iterator[Sample]:
        return map(self._unpacked, self._own_rows())

    def shares(self) -> Iterator[Sample]:
        """Yield the rows in equal parts, which are as few as `share_rows` allows."""
        shards, rest = self._own_rows(), np.empty((0, 0), np.float32)
        for size in np.diff(np.linspace(0, self.rows, self.share_count + 1).astype(int)):
            parts = [rest] if len(rest) else []
            while sum(map(len, parts)) < size:
                parts.append(next(shards))
            joined = np.concatenate(parts)
            parts, rest = [], joined[size:].copy()
            yield self._unpacked(joined[:size])

    def _own_rows(self) -> Iterator[np.ndarray]:
        columns = slice(None) if self.columns is None else [*self.columns, -3, -2, -1]
        shards = (shard[:, columns] for shard in self.read())
        kept = (shard[np.isin(shard[:, -1], list(self.fold_rows))] for shard in shards)
        return filter(len, kept)

    def _unpacked(self, rows: np.ndarray) -> Sample:
        target = (rows[:, -3].astype(float) + self.label_centre) / self.label_scale
        weight = rows[:, -2] / self.mean_weight if self.mean_weight else None
        return Sample(rows[:, :-3], target, weight)
