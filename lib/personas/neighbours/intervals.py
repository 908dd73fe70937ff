"""Calibrate the interval for a number, by split conformal prediction.

A row's interval is the spread of its neighbours' labels, plus a floor, times a factor. Where the
neighbours all agree, only the floor is left to widen. If it were too low, the factor that covers
those rows would blow up every other interval.
"""

from collections.abc import Callable

import numpy as np

from personas.ingest.levels import FEWEST_SHARING
from personas.neighbours.neighbourhoods import OfNumbers
from personas.neighbours.policy import MISS_LEVELS, Ends, Policy
from personas.tasks.examples import Examples
from personas.tasks.losses import quantiles
from personas.tasks.task import Task

_FLOORS = (0.01, 0.03, 0.1, 0.3, 1, 3)  # in the single best's usual misses
_SHARE_AT_A_BOUND = 0.02
_LUMP_SHARE = 0.25
_PILE = 2  # times the rows at each of the next values
_FAR_BELOW = 100  # the small labels, as a factor


def spreads(chunks: list[OfNumbers], policy: Policy) -> np.ndarray:
    """Return each row's centre, and how far its neighbours spread below and above it: (3, rows)."""
    return np.hstack([near.spread(policy) for near in chunks])


def needed_factor(spread: np.ndarray, label: np.ndarray, floor: float) -> np.ndarray:
    """Return the conformal score: the factor at which each row's interval would touch its label."""
    centre, below, above = spread
    miss = label - centre
    return np.asarray(np.maximum(miss / (above + floor), -miss / (below + floor)))


def calibrated(
    policy: Policy,
    spread: np.ndarray,
    rows: Examples,
    calibrates: np.ndarray,
    scale: float,
    task: Task,
) -> Policy:
    """Take the floor with the best interval score (Gneiting and Raftery, 2007), and its factor."""
    coverage = policy.coverage
    centre, miss, tried = spread[0], np.abs(rows.label - spread[0]), {}
    for floor in _FLOORS:
        below, above = spread[1:] + floor * scale
        towards_label = np.where(rows.label > centre, above, below)
        needed = needed_factor(spread, rows.label, floor * scale)
        factor = task.calibrate(needed[calibrates], rows.weight[calibrates], coverage)
        beyond = (miss - factor * towards_label).clip(0)
        tried[floor, factor] = rows.mean(factor * (below + above) + 2 * beyond / (1 - coverage))
    floor, factor = min(tried, key=lambda each: float(tried[each]))
    signed = np.sign(rows.label - centre) * needed_factor(spread, rows.label, floor * scale)
    misses = quantiles(signed[None], rows.weight[None] / rows.weight.sum(), MISS_LEVELS.tolist())
    in_sides = tuple((misses[:, 0] / (factor or 1)).round(6).tolist())  # the rest is noise
    return policy.but(least_spread=floor, interval_factor=factor, misses=in_sides)


def label_bounds(labels: np.ndarray) -> Ends:
    """Return the ends of the labels that many rows sit on, or else a 0 that none crosses."""

    def lower(values: np.ndarray) -> float | None:
        if _sit_on_the_lowest(values):
            return float(values.min())
        return 0.0 if values.min() >= 0 else None

    return _on_both_sides(lower, labels)


def label_limits(labels: np.ndarray) -> Ends:
    """Return what no label can cross: an end at which the rows pile up, or else its sign.

    Many rows at an end are not enough, since that holds for any label with few values.
    """

    def lower(values: np.ndarray) -> float | None:
        counts = np.unique(values, return_counts=True)[1]
        if _sit_on_the_lowest(values) and counts[0] > _PILE * counts[1:4].max(initial=0):
            return float(values.min())
        if values.min() <= 0:
            return 0.0 if values.min() == 0 else None
        small = np.sort(values)[:FEWEST_SHARING][-1]
        return float(10 ** np.floor(np.log10(small / _FAR_BELOW)))  # so a price stays above 0

    return _on_both_sides(lower, labels)


def lump(labels: np.ndarray) -> float | None:
    """Return the lowest label if a large share of the rows has it, as with claims of 0."""
    lowest = float(labels.min())
    return (
        lowest
        if np.mean(labels == lowest) >= _LUMP_SHARE and label_limits(labels)[0] == lowest
        else None
    )


def _sit_on_the_lowest(values: np.ndarray) -> bool:
    at_the_end = (values == values.min()).sum()
    return bool(at_the_end >= max(_SHARE_AT_A_BOUND * len(values), FEWEST_SHARING))


def _on_both_sides(lower: Callable[[np.ndarray], float | None], labels: np.ndarray) -> Ends:
    negated_high = lower(-labels)
    return lower(labels), None if negated_high is None else 0.0 - negated_high
