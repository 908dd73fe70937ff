"""Scored rows in memory, and the signed residuals that `route` and `informed` learn from."""

from dataclasses import dataclass

import numpy as np

FOLDS = 3


@dataclass(frozen=True)
class Examples:
    features: np.ndarray
    predictions: np.ndarray
    label: np.ndarray
    fold: np.ndarray
    errors: np.ndarray
    block: np.ndarray  # rows of one block share their luck: they are equal, a group or a period

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(*(part[rows] for part in vars(self).values()))

    @property
    def residuals(self) -> np.ndarray:
        return self.label[:, None] - self.predictions


@dataclass(frozen=True)
class Validation:
    """One half of these rows tunes, and the other calibrates."""

    examples: Examples
    calibrates: np.ndarray

    @property
    def tuning(self) -> Examples:
        return self.examples[~self.calibrates]


def with_stand_ins(predictions: np.ndarray) -> np.ndarray:
    """As an input, a missing prediction is the median of the row's others."""
    if not (missing := ~np.isfinite(predictions)).any():
        return predictions
    medians = np.ma.median(np.ma.masked_array(predictions, missing), axis=1, keepdims=True)
    return np.where(missing, np.ma.filled(medians, 0), predictions)


@dataclass(frozen=True)
class Baseline:
    """The single best regressor and its MAE, against which inputs and targets are expressed."""

    best: int
    scale: float

    @classmethod
    def of(cls, mean_errors: np.ndarray) -> "Baseline":
        return cls(int(mean_errors.argmin()), float(mean_errors.min()) or 1.0)

    def offsets(self, predictions: np.ndarray) -> np.ndarray:
        """How far each prediction lies above the best regressor's."""
        return (predictions - predictions[:, [self.best]]) / self.scale

    def residual(self, examples: Examples) -> np.ndarray:
        return (examples.label - examples.predictions[:, self.best]) / self.scale

    def inputs(self, features: np.ndarray, predictions: np.ndarray | None) -> np.ndarray:
        """The features and, where they may be seen, the predictions."""
        if predictions is None:
            return features
        seen = self.offsets(predictions)
        seen[:, self.best] = predictions[:, self.best] / self.scale
        return np.hstack([features, seen], dtype=np.float32)
