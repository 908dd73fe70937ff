"""Learn the range of a column of numbers, and code the values that lie beyond it.

The range is coded as 0 to 1, and an empty cell as -1. More than half a range beyond either end,
values are compressed by a logarithm, so that they stay near the others and never meet -1. Trees
and the encoder take them so. Linear models get them back from `decompressed`.
"""

from typing import Any

import numpy as np

from personas.ingest.levels import FEWEST_SHARING

MISSING = -1.0
SENTINEL_GAP, LONE_SENTINEL_GAP = 1_000, 50  # as multiples of the span of the other values

_LOWEST, _HIGHEST = -0.5, 1.5  # of the values that are not compressed
_COMPRESSION = 0.01
_TIME_GRID = 4_096  # steps in the learnt range


def compressed(coded: np.ndarray, reach: float) -> np.ndarray:
    """Compress the far values. One beyond `reach` ranges is a sentinel, and stops at the margin."""
    near = coded.clip(_LOWEST, _HIGHEST)
    beyond = np.where(np.abs(coded - near) <= reach, coded - near, 0)
    return np.asarray(near + _COMPRESSION * np.sign(beyond) * np.log1p(np.abs(beyond)))


def decompressed(features: np.ndarray) -> np.ndarray:
    """Undo `compressed`, in double precision. Empty cells stay as they are."""
    values = features.astype(np.float64)
    is_far = (values > _HIGHEST) | ((values < _LOWEST) & (values > MISSING))
    near = values[is_far].clip(_LOWEST, _HIGHEST)
    beyond = values[is_far] - near
    values[is_far] = near + np.sign(beyond) * np.expm1(np.abs(beyond) / _COMPRESSION)
    return values


def times_in(features: np.ndarray, position: int) -> np.ndarray:
    """Return one feature on its even scale, with NaN for an empty cell."""
    coded = features[:, position]
    return np.where(coded == MISSING, np.nan, decompressed(coded))


def rounded_up(time: Any) -> np.ndarray:
    """Round coded times up to a grid, so that a model may hold them without giving a row's away."""
    return np.asarray(np.ceil(time * _TIME_GRID) / _TIME_GRID)


def shared_range(values: np.ndarray) -> tuple[float, float]:
    """Return a range whose ends give away no row's value, so that a model may hold it.

    It runs from the fifth lowest value to the fifth highest. An end that fewer than five rows
    share is also rounded outwards.
    """
    ordered, inward = np.sort(values), min(FEWEST_SHARING - 1, (len(values) - 1) // 4)
    low, high = ordered[inward], ordered[-1 - inward]
    step = 10 ** (np.floor(np.log10(high - low or abs(low) or 1)) - 1)
    if (values == low).sum() < FEWEST_SHARING:
        low = np.floor(low / step) * step
    if (values == high).sum() < FEWEST_SHARING:
        high = np.ceil(high / step) * step
    return float(low), float(high)


def learnt_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range to code as 0 to 1. Outliers must not squeeze the rest into a point."""
    if len(values) == 0:
        return 0, 1
    (low, high), usual = shared_range(values), np.quantile(values, [0.001, 0.999], method="nearest")
    margin = 10 * np.ptp(usual) or np.inf
    low, high = max(low, usual[0] - margin), min(high, usual[1] + margin)
    return float(low), float(high if high > low else low + max(abs(low), 1))


def without_sentinels(values: np.ndarray) -> np.ndarray:
    """Leave out a value such as -999999999 that lies beyond a vast gap, however common it is."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return values
    # Start from the narrowest run that holds most distinct values, and widen it up to such a gap.
    suspects = max(len(distinct) // 5, min((len(distinct) - 1) // 2, 3))
    steps = len(distinct) - suspects - 1
    first = int((distinct[steps:] - distinct[:-steps]).argmin())

    def last_before_a_gap(outward: np.ndarray) -> float:
        gaps, spans = np.abs(np.diff(outward)), np.abs(outward[:-1] - outward[0])
        limits = np.r_[np.full(len(gaps) - 1, SENTINEL_GAP), LONE_SENTINEL_GAP] * spans
        return float(outward[steps + np.r_[gaps > limits, True][steps:].argmax()])

    low = last_before_a_gap(distinct[first + steps :: -1])
    high = last_before_a_gap(distinct[first:])
    return values[(values >= low) & (values <= high)]
