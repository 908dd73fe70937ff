"""Tell a column that is broken from one that has only moved, by its values alone.

Each function takes the values of known rows and those of a batch, with NaN for an empty cell.
"""

import numpy as np
from scipy.stats import binom
from sklearn.linear_model import Ridge

_BINS = 10
_MOVED = 0.25  # the share of rows that would have to change bins, beyond what chance explains
_LEAST_SHARE, _CHANCE = 0.03, 1e-4  # of a rise in damaged cells
_STRANGE_SHARE = 0.3  # the world has more outliers than it has new holes
_FAR_OUT, _NARROW = 0.45, 0.05  # of the known range, which a new season may well leave
_MOST_LEVELS = 0.02  # for each known row
_RARE, _RARE_ZERO = 0.02, 0.11  # a fault often gives 0; a weekday that is 0 has a seventh


def has_moved(usual: np.ndarray, batch: np.ndarray) -> bool:
    filled = usual[~np.isnan(usual)]
    edges = np.r_[
        np.unique(np.quantile(filled, np.arange(1, _BINS) / _BINS)) if len(filled) else [], np.inf
    ]
    before, now = (
        np.bincount(edges.searchsorted(each), minlength=len(edges) + 1) / len(each)
        for each in (usual, batch)
    )
    return bool(np.abs(before - now).sum() / 2 > _MOVED + 2 / np.sqrt(min(len(batch), len(usual))))


def foreseen_empty(usual: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Return, for each of several columns, the share of the batch that the others explain as empty.

    Empty cells come in runs where they mean something: a barometer gives no reading in fog.
    """
    middle = np.ma.masked_invalid(usual).mean(axis=0).filled(0)
    known, new = (np.nan_to_num(each.clip(0, 1) - middle) for each in (usual, batch))
    foreseen = Ridge().fit(known, np.isnan(usual)).predict(new).reshape(batch.shape)
    return np.asarray(foreseen.clip(0, 1).mean(axis=0))


def newly_common(usual: np.ndarray, batch: np.ndarray, foreseen: float = 0) -> np.ndarray:
    """Return the batch's mask if it marks more rows than chance would, and else an empty one."""
    share = (usual.sum() + 2) / (len(usual) + 2)  # a sample may lack what is merely rare
    is_unlikely = binom.sf(batch.sum() - 1, len(batch), max(share, foreseen)) < _CHANCE
    return np.asarray(batch & is_unlikely & (batch.mean() - usual.mean() > _LEAST_SHARE))


def damaged_dates(usual: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Mark the dates that are newly empty, or long before any known one.

    Every batch has later ones.
    """
    first = np.nanmin(np.r_[usual, 0]) - _FAR_OUT  # the known ones are coded from 0 to 1
    return newly_common(~(usual >= first), ~(batch >= first))


def damaged_values(
    usual: np.ndarray, batch: np.ndarray, zero: float, foreseen_empty: float = 0
) -> np.ndarray:
    """Mark the cells that are newly empty, of a kind never seen, or stuck at a rare value."""
    damaged = newly_common(np.isnan(usual), np.isnan(batch), foreseen_empty)
    known, filled = (each[~np.isnan(each)] for each in (usual, batch))
    if not (len(known) and len(filled)):
        return damaged
    low, high = known.min(), known.max()
    beyond, narrow = _FAR_OUT * (high - low), _NARROW * (high - low)
    is_strange = (batch < low - beyond) | (batch > high + beyond)
    if len(levels := np.unique(known)) <= _MOST_LEVELS * len(known):  # such as hours or codes
        is_strange |= (low < batch) & (batch < high) & ~np.isin(batch, levels)
    if is_strange.mean() > _STRANGE_SHARE + 1 / np.sqrt(len(batch)):
        return np.ones(len(batch), bool)  # another unit or column, in which the rest only hide

    # A month or a flag may well be the same all week, but then many known rows share its value.
    first, last = np.quantile(filled, [0.1, 0.9])
    rare = _RARE_ZERO if max(last - zero, zero - first) < narrow else _RARE
    if ((first <= known) & (known <= last)).mean() < rare and last - first < narrow:
        return np.ones(len(batch), bool)

    was_zero, is_zero = (np.isclose(each, zero, rtol=1e-5, atol=1e-7) for each in (usual, batch))
    is_suspect = is_strange | (is_zero & (was_zero.mean() < _RARE))
    return np.asarray(damaged | newly_common(np.zeros(len(usual), bool), is_suspect))
