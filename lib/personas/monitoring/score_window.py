"""Calibrate on a window of conformal scores, each from a model that had not seen its row.

The window opens with the validation rows, so a small batch moves the threshold a little. In time,
old periods fade, and the level makes up for past misses. That is adaptive conformal inference
(Gibbs and Candès, 2021).
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

from personas.tasks.losses import quantiles
from personas.tasks.task import can_promise

WINDOW_ROWS = 2_000
_VALIDATION_ROWS = 400  # that the validation rows count as at first
_FULL_PERIOD_ROWS = 150  # a smaller period counts as part of one
_HALF_LIFE = 2  # periods
_STEP = 0.1  # of the level, for a period in which every row missed
_CONTRADICTED = 1e-3


def recency(period: np.ndarray, now: int) -> np.ndarray:
    """Return each row's weight on the eve of period `now`. Later rows have none."""
    lengths = _lengths(period)[:now]
    age = np.r_[lengths[::-1].cumsum()[::-1] - lengths, np.inf]
    return np.asarray(0.5 ** (age[period.clip(max=len(lengths))] / _HALF_LIFE))


def _lengths(period: np.ndarray) -> np.ndarray:
    return np.asarray((np.bincount(period) / _FULL_PERIOD_ROWS).clip(max=1))


def validation_weight(weight: np.ndarray, period: np.ndarray | None) -> float:
    """Return what the validation rows count for, in rows.

    The validation rows leave the window as these late ones fill it.
    """
    if period is None:
        return _VALIDATION_ROWS * max(1 - np.count_nonzero(weight) / WINDOW_ROWS, 0)
    return float(_FULL_PERIOD_ROWS * 0.5 ** (_lengths(period[weight > 0]).sum() / _HALF_LIFE))


@dataclass(frozen=True)
class ScoreWindow:
    """Hold the conformal scores of validation and late rows, by which an update calibrates.

    A score is the least threshold at which a row's interval or set would hold its label.
    """

    trained: float  # the threshold that training set
    validation: np.ndarray  # the scores of some validation rows
    scores: np.ndarray
    weight: np.ndarray  # with a mean of 1
    period: np.ndarray | None  # None if the rows are not in time
    coverage: float

    def threshold(self) -> float:
        if self.period is None:
            return self._threshold(self.weight, self.coverage)
        level, allowed = self.coverage, 1 - self.coverage
        for now, length in enumerate(_lengths(self.period)):
            served = self._threshold(self.weight * recency(self.period, now), level)
            rows = self.period == now
            missed = np.average(self.scores[rows] > served, weights=self.weight[rows])
            level += _STEP * length * (missed - allowed)
        return self._threshold(self.weight * recency(self.period, self.period.max() + 1), level)

    def _threshold(self, weight: np.ndarray, level: float) -> float:
        if not weight.any():
            return self.trained
        allowed = 1 - self.coverage
        level = float(np.clip(level, 1 - min(2 * allowed, 0.5 + allowed / 2), 1 - allowed / 5))
        kept = 0 if self._contradicts(weight) else validation_weight(weight, self.period)
        usual = np.full(len(self.validation), kept / len(self.validation))
        pooled = np.r_[usual, weight]
        level = min(level * (1 + 1 / (rows := _effective_rows(pooled))), 1)
        found = _quantile(np.r_[self.validation, self.scores], pooled, level)
        # Training used other validation rows than these. Without this, one row would be a jump.
        offset = self.trained - _quantile(self.validation, np.ones(len(usual)), level)
        found += offset * kept / pooled.sum()
        return found if can_promise(rows, self.coverage) else max(found, self.trained)

    def _contradicts(self, weight: np.ndarray) -> bool:
        rows = round(_effective_rows(weight))
        missed = round(rows * np.average(self.scores > self.trained, weights=weight))
        return bool(binomtest(missed, rows, 1 - self.coverage).pvalue < _CONTRADICTED)


def _effective_rows(weight: np.ndarray) -> float:
    return float(weight.sum() ** 2 / np.square(weight).sum())


def _quantile(scores: np.ndarray, weight: np.ndarray, level: float) -> float:
    return float(quantiles(scores[None], weight[None] / weight.sum(), [level])[0, 0])
