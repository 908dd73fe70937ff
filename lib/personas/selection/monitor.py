"""Estimate a batch's loss before its labels come, and name the columns that moved or broke.

Neighbours tell how hard the rows are, as long as their values are true. They cannot tell what a
broken column does. So that breakage is repeated on validation rows, whose labels are known.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import rankdata

from personas.features import cells
from personas.features.encoding import MISSING
from personas.features.levels import FEWEST_SHARING

Losses = Callable[[np.ndarray, pd.DataFrame], np.ndarray]  # of the kept rows, with these inputs

_BINS = 10
_MOVED = 0.25  # the share of rows that would have to change bins, beyond what chance explains
_BROKEN = 0.3  # the rise in the share of rows whose values were all but unknown
_FAR_OUT, _NARROW = 0.45, 0.05  # of the known range, which a new season may well leave
_MOST_LEVELS = 0.02  # for each known row
_RARE, _RARE_ZERO = 0.02, 0.11  # a fault often gives 0; a weekday that is 0 has a seventh
_FEWEST_ROWS = 10


@dataclass(frozen=True)
class Monitor:
    """Some validation rows, and how the train rows' columns are spread."""

    features: np.ndarray
    raw: pa.Table
    label: np.ndarray
    weight: np.ndarray
    usual: np.ndarray  # a sample of the train rows' features

    def without_rare_text(self) -> "Monitor":
        """A cell that few of the rows share becomes empty."""

        def shared(column: pa.ChunkedArray) -> pa.ChunkedArray:
            if not cells.is_text(column):
                return column
            values, counts = column.value_counts().flatten()
            common = values.filter(counts.to_numpy() >= FEWEST_SHARING)
            return pc.if_else(pc.is_in(column, common), column, None)

        raw = pa.table({name: shared(self.raw[name]) for name in self.raw.column_names})
        return replace(self, raw=raw)

    def changes(
        self, features: np.ndarray, raw: pd.DataFrame, watched: dict[int, float]
    ) -> "Changes":
        """Features go by their position, and the columns that users' models read by their slot.

        `watched` gives what 0 is coded as in each feature.
        """
        if len(features) < _FEWEST_ROWS:
            return Changes([], [])
        kept = self.raw.to_pandas().select_dtypes("number")
        pairs: dict[int | str, tuple[np.ndarray, np.ndarray]] = {
            **{
                at: (
                    _empty_as_nan(np.r_[self.usual[:, at], self.features[:, at]]),
                    _empty_as_nan(features[:, at]),
                )
                for at in watched
            },
            **{slot: (kept[slot].to_numpy(float), raw[slot].to_numpy(float)) for slot in kept},
        }
        zeros: dict[Any, float] = dict.fromkeys(kept, 0.0) | watched
        broken = [key for key, pair in pairs.items() if _is_broken(*pair, zeros[key])]
        return Changes(
            [key for key, pair in pairs.items() if key not in broken and _has_moved(*pair)], broken
        )

    def harm(
        self, features: np.ndarray, raw: pd.DataFrame, broken: list[int | str], losses: Losses
    ) -> float:
        """The loss with those columns made like the batch's, as a multiple of the loss without."""
        damaged = self.features.copy()
        columns = self.raw.to_pandas().reindex(range(len(self.label)))
        sound = np.average(losses(self.features, columns), weights=self.weight)
        for key in broken:
            if isinstance(key, str):
                columns[key] = _made_like(columns[key].to_numpy(float), raw[key].to_numpy(float))
            else:
                damaged[:, key] = _made_like(damaged[:, key], features[:, key])
        return float(np.average(losses(damaged, columns), weights=self.weight) / (sound or 1))


@dataclass(frozen=True)
class Changes:
    moved: list[int | str]
    broken: list[int | str]


def _empty_as_nan(coded: np.ndarray) -> np.ndarray:
    return np.where(coded == MISSING, np.nan, coded)


def _has_moved(usual: np.ndarray, batch: np.ndarray) -> bool:
    filled = usual[~np.isnan(usual)]
    edges = np.r_[
        np.unique(np.quantile(filled, np.arange(1, _BINS) / _BINS)) if len(filled) else [], np.inf
    ]
    before, now = (
        np.bincount(edges.searchsorted(each), minlength=len(edges) + 1) / len(each)
        for each in (usual, batch)
    )
    return bool(np.abs(before - now).sum() / 2 > _MOVED + 2 / np.sqrt(min(len(batch), len(usual))))


def _is_broken(usual: np.ndarray, batch: np.ndarray, zero: float) -> bool:
    """It is newly empty, has values that it never had, or is stuck at or near a rare one."""
    allowed = _BROKEN + 1 / np.sqrt(len(batch))
    if np.isnan(batch).mean() - np.isnan(usual).mean() > allowed:
        return True
    known, filled = (each[~np.isnan(each)] for each in (usual, batch))
    if not (len(known) and len(filled)):
        return False
    low, high = known.min(), known.max()
    beyond, narrow = _FAR_OUT * (high - low), _NARROW * (high - low)
    is_strange = (filled < low - beyond) | (filled > high + beyond)
    if len(levels := np.unique(known)) <= _MOST_LEVELS * len(known):  # such as hours or codes
        is_strange |= (low < filled) & (filled < high) & ~np.isin(filled, levels)
    if is_strange.sum() / len(batch) > allowed:
        return True
    # A month or a flag may well be the same all week, but then many known rows share its value.
    first, last = np.quantile(filled, [0.1, 0.9])
    rare = _RARE_ZERO if max(last - zero, zero - first) < narrow else _RARE
    return bool(((first <= known) & (known <= last)).mean() < rare and last - first < narrow)


def _made_like(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """The batch's values, in the order of these."""
    ranks = rankdata(np.nan_to_num(values), "ordinal") - 0.5
    return np.asarray(np.sort(batch)[(ranks / len(values) * len(batch)).astype(int)])
