"""Hold scored rows in memory, and the single best algorithm that they are measured against."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from personas.features.rows import ByRow

FOLDS = 3

_OUTLIER_SPANS = 3  # of the labels' range, beyond it


@dataclass(frozen=True)
class Examples(ByRow):
    features: np.ndarray
    predictions: np.ndarray  # by algorithm, and then by class if there are classes
    label: np.ndarray
    fold: np.ndarray
    errors: np.ndarray
    block: np.ndarray  # equal rows, a group or a period, whose errors are correlated
    weight: np.ndarray
    answered: np.ndarray  # False where a prediction is only a stand-in

    @property
    def residuals(self) -> np.ndarray:
        return self.label[:, None] - self.predictions

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average over the rows, by their weights."""
        return np.asarray(np.average(values, axis=0, weights=self.weight))

    def first_answering(self, ranking: np.ndarray) -> np.ndarray:
        """Return each row's best-ranked algorithm that is not silent on it."""
        ranking = np.broadcast_to(ranking, self.errors.shape)
        place = np.take_along_axis(self.answered, ranking, axis=1).argmax(axis=1)
        return np.asarray(ranking[np.arange(len(self)), place])

    def errors_by(self, ranking: np.ndarray) -> np.ndarray:
        return np.asarray(self.errors[np.arange(len(self)), self.first_answering(ranking)])

    def errors_in_use(self) -> np.ndarray:
        """Return each algorithm's mean error, with the next best standing in where it is silent."""
        if self.answered.all():
            return self.mean(self.errors)
        share = self.mean(self.answered)
        alone = np.where(share > 0, self.mean(self.errors * self.answered), np.inf) / share.clip(
            1e-9
        )
        order = alone.argsort(kind="stable")
        next_best = self.errors_by(order)[:, None]
        means = self.mean(np.where(self.answered, self.errors, next_best))
        return np.asarray(means * (1 + 1e-9 * order.argsort()))  # a silent one only ties the best


@dataclass(frozen=True)
class Validation:
    """Hold the validation rows. One half of them tunes, and the other calibrates."""

    examples: Examples
    calibrates: np.ndarray

    @property
    def tuning(self) -> Examples:
        return self.examples[~self.calibrates]


def has_answer(predictions: np.ndarray, axes: int = 1) -> np.ndarray:
    """Mark the answers by row, or with two `axes` by row and algorithm.

    Any further axis is the classes.
    """
    return np.asarray(np.isfinite(predictions).all(axis=tuple(range(axes, predictions.ndim))))


def by_fold(fold: np.ndarray, predict: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
    """Call `predict` with each fold and the mask of its rows, and restore the rows' order."""
    parts = [predict(k, fold == k) for k in np.unique(fold)]
    return np.concatenate(parts)[np.argsort(fold, kind="stable").argsort()]


def is_outlier(
    predictions: np.ndarray, label_range: tuple[float, float], leeway: np.ndarray | float = 0
) -> np.ndarray:
    """Tell whether each lies far beyond every known label, as a sentinel or another unit would."""
    low, high = label_range
    limit = (0.5 + _OUTLIER_SPANS) * (high - low) + _OUTLIER_SPANS * leeway
    return np.asarray(np.abs(predictions - (low + high) / 2) > limit)


def without_outliers(
    predictions: np.ndarray, label_range: tuple[float, float] | None, leeway: np.ndarray | float = 0
) -> np.ndarray:
    """Turn an outlying prediction into NaN, unless its row has no other kind."""
    if label_range is None or not (outliers := is_outlier(predictions, label_range, leeway)).any():
        return predictions
    has_other = (np.isfinite(predictions) & ~outliers).any(axis=1, keepdims=True)
    return np.where(outliers & has_other, np.nan, predictions)


def with_stand_ins(predictions: np.ndarray) -> np.ndarray:
    """Replace a missing prediction by the median of the row's others, for use as an input."""
    if not (missing := ~np.isfinite(predictions)).any():
        return predictions
    medians = np.ma.median(np.ma.masked_array(predictions, missing), axis=1, keepdims=True)
    return np.where(missing, np.ma.filled(medians, 0), predictions)


@dataclass(frozen=True)
class SingleBest:
    """Hold the single best algorithm and its usual miss, which scale inputs and targets."""

    best: int
    scale: float

    def offsets(self, predictions: np.ndarray) -> np.ndarray:
        """Return how far each prediction lies above the best regressor's."""
        return (predictions - predictions[:, [self.best]]) / self.scale

    def residual(self, examples: Examples) -> np.ndarray:
        return (examples.label - examples.predictions[:, self.best]) / self.scale

    def inputs(self, features: np.ndarray, predictions: np.ndarray | None) -> np.ndarray:
        """Return the features and, where they may be seen, the predictions."""
        if predictions is None:
            return features
        seen = self.offsets(predictions)
        seen[:, self.best] = predictions[:, self.best] / self.scale
        return np.hstack([features, seen], dtype=np.float32)
