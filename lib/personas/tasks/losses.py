"""How far off a prediction is. Nothing outside this file knows which loss it has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np


@dataclass(frozen=True)
class Loss(ABC):
    heading: ClassVar[str]  # of its mean
    objective: ClassVar[str]  # LightGBM's name for it

    @abstractmethod
    def __call__(self, label: Any, prediction: Any, functions: Any = np) -> Any:
        """On arrays, or on Spark columns if `functions` is `pyspark.sql.functions`."""

    @abstractmethod
    def best_estimate(self, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each row of weighted outcomes, the prediction with the lowest expected loss."""

    def expected(self, outcomes: np.ndarray, weights: np.ndarray, prediction: Any) -> np.ndarray:
        """`outcomes` is (rows, sample, predictions), and the result (rows, predictions)."""
        return np.asarray((weights[:, None, :] @ self(outcomes, prediction))[:, 0])


class AbsoluteError(Loss):
    heading, objective = "MAE", "l1"

    def __call__(self, label: Any, prediction: Any, functions: Any = np) -> Any:
        return functions.abs(prediction - label)

    def best_estimate(self, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.asarray(quantiles(outcomes, weights, [0.5])[0])


LOSSES: dict[str, type[Loss]] = {"absolute": AbsoluteError}


def quantiles(outcomes: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    """Of each row's weighted outcomes; one row of the result for each level."""
    order = outcomes.argsort(axis=1, kind="stable")
    share = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    ordered, rows = np.take_along_axis(outcomes, order, axis=1), np.arange(len(order))
    return np.array([ordered[rows, (share >= level - 1e-9).argmax(axis=1)] for level in levels])
