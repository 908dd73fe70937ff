"""Follow the level of a label from period to period, and carry it forward.

The level of a period is what its labels show beyond what a model expects of such rows. That series
is smoothed exponentially. A slope is carried on only as far as each of several recent windows shows
it, and it fades with the distance. How much to smooth and to carry is chosen by forecasting the
series itself from its earlier periods.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.optimize import nnls

from personas.features.ranges import rounded_up
from personas.pool.in_time.links import Link
from personas.pool.labelled import PoolRows

MOST_PERIODS, FEWEST_ROWS = 100, 20  # of one table or update, and of one period
_TRUSTED_ROWS = 200  # a period with fewer moves the level less, unless all have so few
_SMOOTHINGS, _CARRIES = (0.03, 0.1, 0.2, 0.4, 0.7, 1), (0, 0.5, 1)
_SLOPE_WINDOWS, _FADING = (4, 8, 16), 16  # in periods
_JUDGED_AHEAD, _SPREAD_AHEAD = 0.08, 0.2  # as shares of the periods


@dataclass(frozen=True)
class Level:
    """Hold the series of levels. Each array has one entry for each period, in the order of time."""

    link: Link
    ends: np.ndarray  # no row of the period is later
    middles: np.ndarray
    sizes: np.ndarray
    observed: np.ndarray  # (periods, 1), or (periods, classes)
    smoothing: float = 1  # the share of the way to a new period's level that is taken
    carry: float = 0  # the share of the slope that is carried on

    @classmethod
    def of(
        cls, link: Link, rows: PoolRows, time: np.ndarray, expected: np.ndarray, periods: float
    ) -> Self:
        """Cut the rows into about so many periods, and compare each with what was `expected`."""
        time, count = rounded_up(time), int(np.clip(periods, 1, max(len(rows) // FEWEST_ROWS, 1)))
        ends = np.unique(np.quantile(time, np.arange(1, count + 1) / count, method="lower"))
        if len(ends) > 1 and (time > ends[-2]).sum() < FEWEST_ROWS:
            ends = np.delete(ends, -2)
        period = ends.searchsorted(time)
        members = [np.flatnonzero(period == at) for at in range(len(ends))]
        observed = [link.measured(rows[own], expected[own]) for own in members]
        sizes = np.bincount(period)
        return cls(link, ends, np.bincount(period, time) / sizes, sizes, np.array(observed))

    def extended(self, rows: PoolRows, time: np.ndarray, expected: np.ndarray) -> Self:
        """Add the periods of those rows that lie after the last one, if they are enough."""
        if (is_later := time > self.ends[-1]).sum() < FEWEST_ROWS:
            return self
        periods = min(round((time.max() - self.ends[-1]) / self._period_length), MOST_PERIODS)
        more = self.of(self.link, rows[is_later], time[is_later], expected[is_later], periods)
        return self._with(lambda name: np.concatenate([getattr(self, name), getattr(more, name)]))

    def until(self, time: float) -> Self:
        """Return the level as it was known at that time."""
        return self._with(lambda name: getattr(self, name)[: max((self.ends <= time).sum(), 1)])

    def straightened(self) -> Self:
        """Return the level with the straight line through its periods in place of each."""
        slope = self._slope(slice(None)) if len(self.ends) > 1 else np.zeros(1)
        line = self.observed.mean(axis=0) + np.outer(self.middles - self.middles.mean(), slope)
        return replace(self, observed=line)

    def flattened(self) -> Self:
        """Return a level that has been 0 in all of these periods, and that late rows can move."""
        return replace(self, observed=np.zeros_like(self.observed), carry=0)

    def tuned(self) -> Self:
        """Smooth and carry in the way that would have forecast the later periods best."""
        options = (replace(self, smoothing=s, carry=c) for s, c in product(_SMOOTHINGS, _CARRIES))
        return min(options, key=lambda each: np.abs(each._backtest(_JUDGED_AHEAD)[1]).sum())

    def during(self, time: np.ndarray) -> np.ndarray:
        """Return the level at each time, as it was known once that period had ended."""
        return np.asarray(self._smoothed[self.ends[:-1].searchsorted(time)])

    def forecast(self, time: np.ndarray) -> np.ndarray:
        """Return the level at each time, as the periods before its own foretell it."""
        return self._ahead((self.ends.searchsorted(time) - 1).clip(0), time)

    def variance_growth(self) -> tuple[float, float]:
        """Return how a forecast's variance grows with the distance ahead, and with its square."""
        distance, missed = self._backtest(_SPREAD_AHEAD)
        if not len(distance):
            return 0, 0
        growth = nnls(np.vander(distance, 3, increasing=True), np.square(missed[:, 0]))[0]
        return float(growth[1]), float(growth[2])

    def _backtest(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Forecast up to this share of the periods ahead. Return the distances and the misses."""
        origin, target = np.triu_indices(count := len(self.ends), 1)
        is_tried = (target - origin <= math.ceil(share * count)) & (origin >= count // 5)
        origin, target = origin[is_tried], target[is_tried]
        missed = self.observed[target] - self._ahead(origin, self.middles[target])
        return self.middles[target] - self.ends[origin], missed

    def _ahead(self, origin: np.ndarray, time: np.ndarray) -> np.ndarray:
        if not self.carry:
            return np.asarray(self._smoothed[origin])
        fading_time = _FADING * self._period_length
        faded = -fading_time * np.expm1(-(time - self.middles[origin]).clip(0) / fading_time)
        return np.asarray(
            self._smoothed[origin] + self.carry * faded[:, None] * self._slopes[origin]
        )

    @cached_property
    def _trust(self) -> np.ndarray:
        return np.asarray((self.sizes / min(self.sizes[0], _TRUSTED_ROWS)).clip(max=1))

    @cached_property
    def _period_length(self) -> float:
        return float(np.median(np.diff(self.middles[:MOST_PERIODS]))) if len(self.ends) > 1 else 1

    @cached_property
    def _smoothed(self) -> np.ndarray:
        smoothed = self.observed.copy()
        for at in range(1, len(smoothed)):
            step = self._trust[at] * max(self.smoothing, 1 / (at + 1))
            smoothed[at] = smoothed[at - 1] + step * (self.observed[at] - smoothed[at - 1])
        return smoothed

    @cached_property
    def _slopes(self) -> np.ndarray:
        """Return, after each period, the gentlest of the windows' slopes, or 0 if they disagree."""
        slopes = np.zeros_like(self.observed)
        for end in range(_SLOPE_WINDOWS[0], len(slopes) + 1):
            found = [self._slope(slice(max(end - size, 0), end)) for size in _SLOPE_WINDOWS]
            slopes[end - 1] = np.min(found, axis=0).clip(0) + np.max(found, axis=0).clip(max=0)
        return slopes

    def _slope(self, periods: slice) -> np.ndarray:
        time, trust = self.middles[periods], self._trust[periods]
        lever = trust * (time - np.average(time, weights=trust))
        return np.asarray(lever @ self.observed[periods] / (lever @ time))

    def _with(self, series: Callable[[str], np.ndarray]) -> Self:
        changed: Any = {name: series(name) for name in ("ends", "middles", "sizes", "observed")}
        return replace(self, **changed)
