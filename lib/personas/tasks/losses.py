"""Measure how far off a prediction is. A loss on numbers also gives its best estimate."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import xlogy

_TINY = 1e-12  # the least that a probability or a rate counts as, so that every loss is finite


@dataclass(frozen=True)
class Correction:
    """Suit a model's predictions to a loss that it was not fitted for."""

    shift: float = 0
    floor: float | None = None
    factor: float = 1

    def __call__(self, predicted: np.ndarray) -> np.ndarray:
        shifted = predicted * self.factor + self.shift
        return shifted if self.floor is None else shifted.clip(self.floor)


@dataclass(frozen=True)
class Loss(ABC):
    heading: ClassVar[str]  # of its mean
    lowest: ClassVar[float] = -np.inf  # of a label or an estimate
    objectives: ClassVar[tuple[str, str]]  # LightGBM's and CatBoost's names for it

    @abstractmethod
    def __call__(self, label: Any, prediction: Any) -> np.ndarray: ...

    @property
    def lightgbm(self) -> dict[str, Any]:
        return {"objective": self.objectives[0]}

    @property
    def catboost(self) -> str:
        return self.objectives[1]

    def expected(self, outcomes: np.ndarray, weights: np.ndarray, prediction: Any) -> np.ndarray:
        """Return each prediction's mean loss over a weighted sample of outcomes.

        `outcomes` is (rows, sample, predictions), and the result (rows, predictions).
        """
        return np.asarray((weights[:, None, :] @ self(outcomes, prediction))[:, 0])


@dataclass(frozen=True)
class NumberLoss(Loss):
    @property
    def quantile(self) -> float | None:
        """Return the quantile of the label that is its best estimate, or None for the mean."""
        return None

    @property
    def of_residuals(self) -> "NumberLoss":
        """Return this loss, or a stand-in that needs only the difference."""
        return self

    @property
    def central(self) -> "NumberLoss":
        """Return the loss for models of the label's middle, from which this loss sets out."""
        return SquaredError() if self.quantile is None else AbsoluteError()

    def best_estimate(self, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the prediction with the least expected loss, for each row of weighted outcomes."""
        if self.quantile is None:
            return np.asarray((outcomes * weights).sum(axis=1))
        return np.asarray(quantiles(outcomes, weights, [self.quantile])[0])

    def correction(self, label: np.ndarray, held_out: np.ndarray, weight: np.ndarray) -> Correction:
        """Learn it from a model's predictions for rows that it has not seen."""
        return Correction()


class AbsoluteError(NumberLoss):
    heading, objectives, quantile = "MAE", ("l1", "MAE"), 0.5

    def __call__(self, label: Any, prediction: Any) -> np.ndarray:
        return np.asarray(np.abs(prediction - label))


class SquaredError(NumberLoss):
    heading, objectives = "MSE", ("l2", "RMSE")

    def __call__(self, label: Any, prediction: Any) -> np.ndarray:
        return np.asarray(np.square(prediction - label))


@dataclass(frozen=True)
class Pinball(NumberLoss):
    level: float = 0.9

    heading, objectives = "pinball loss", ("quantile", "Quantile")

    @property
    def quantile(self) -> float:
        return self.level

    @property
    def lightgbm(self) -> dict[str, Any]:
        return super().lightgbm | {"alpha": self.level}

    @property
    def catboost(self) -> str:
        return f"{super().catboost}:alpha={self.level}"

    def __call__(self, label: Any, prediction: Any) -> np.ndarray:
        short = label - prediction
        return np.asarray(np.maximum(self.level * short, (self.level - 1) * short))

    def correction(self, label: np.ndarray, held_out: np.ndarray, weight: np.ndarray) -> Correction:
        """Return the shift after which the asked share of labels lies below the predictions."""
        level = np.clip(self.level + (self.level - 0.5) / len(label), 0, 1)  # for a new row
        shift = quantiles((label - held_out)[None], weight[None] / weight.sum(), [level])
        return Correction(shift=float(shift[0, 0]))


class Deviance(NumberLoss):
    """Define a loss for rates, such as claims a year, which are above 0 and act by factors."""

    heading, lowest, of_residuals = "deviance", 0, SquaredError()
    power: float  # of the mean, with which the label's variance grows

    def correction(self, label: np.ndarray, held_out: np.ndarray, weight: np.ndarray) -> Correction:
        """Find the best floor for a model that can predict 0 or less.

        A rate of 0 calls a count impossible, and one miss outweighs all else.
        """
        mean = np.average(label, weights=weight) or _TINY
        least = label[label > 0].min(initial=mean) / len(label)  # as if one more row had a count
        floors = np.geomspace(least, mean, 30) if held_out.min() <= least else [least]
        losses = [self(label, held_out.clip(floor)) @ weight for floor in floors]
        return Correction(floor=float(floors[np.argmin(losses)]))


class PoissonDeviance(Deviance):
    objectives, power = ("poisson", "Poisson"), 1

    def __call__(self, label: Any, prediction: Any) -> np.ndarray:
        count, rate = np.maximum(label, 0), np.maximum(prediction, _TINY)
        return np.asarray(2 * (xlogy(count, count / rate) - count + rate).clip(0))


@dataclass(frozen=True)
class TweedieDeviance(Deviance):
    """Define a loss for amounts that are often 0, such as the cost of claims."""

    power: float = 1.5

    # CatBoost's own Tweedie loss often diverges, and its Poisson loss has the same best estimate.
    objectives = "tweedie", "Poisson"

    @property
    def lightgbm(self) -> dict[str, Any]:
        return super().lightgbm | {"tweedie_variance_power": self.power}

    def __call__(self, label: Any, prediction: Any) -> np.ndarray:
        amount, mean = np.maximum(label, 0), np.maximum(prediction, _TINY)
        a, b = 1 - self.power, 2 - self.power
        return np.asarray(2 * (amount**b / (a * b) - amount * mean**a / a + mean**b / b).clip(0))


class ClassLoss(Loss):
    """Define a loss for classes.

    A label is a class's position, or -1 for one never seen. A prediction has one more axis.
    """

    objectives = "multiclass", "MultiClass"


class LogLoss(ClassLoss):
    heading = "log loss"

    def __call__(self, label: Any, prediction: Any) -> np.ndarray:
        position = np.asarray(label, int)
        given = np.take_along_axis(prediction, position[..., None], axis=-1)[..., 0]
        return np.asarray(-np.log(np.maximum(given * (position >= 0), _TINY)))


class ZeroOne(ClassLoss):
    heading = "error rate"

    def __call__(self, label: Any, prediction: Any) -> np.ndarray:
        return np.where(np.isnan(prediction[..., 0]), np.nan, prediction.argmax(axis=-1) != label)


LOSSES: dict[str, type[Loss]] = {
    "absolute": AbsoluteError,
    "squared": SquaredError,
    "poisson": PoissonDeviance,
    "log": LogLoss,
    "zero_one": ZeroOne,
}


# The losses that take a number after a colon, and the open range of that number.
_WITH_PARAMETER = {"quantile": (Pinball, 0, 1), "tweedie": (TweedieDeviance, 1, 2)}


def aims_at_mean(loss: Loss) -> bool:
    return isinstance(loss, NumberLoss) and loss.quantile is None


def loss_named(text: str) -> Loss:
    """Return the loss for a name such as `squared` or `quantile:0.9`."""
    name, _, parameter = text.partition(":")
    if name in LOSSES and not parameter:
        return LOSSES[name]()
    if name in _WITH_PARAMETER and parameter.replace(".", "", 1).isdigit():
        kind, low, high = _WITH_PARAMETER[name]
        if low < float(parameter) < high:
            return kind(float(parameter))
    raise ValueError(
        f"loss is {text!r}: it should be one of {', '.join(LOSSES)}, quantile:Q with Q between 0 "
        "and 1, or tweedie:POWER with POWER between 1 and 2"
    )


@dataclass(frozen=True)
class WeightedSample:
    """Hold a weighted sample of outcomes for each row. It is sorted once, when that is needed.

    Both arrays have the shape (rows, outcomes), and each row's weights add up to 1.
    """

    outcomes: np.ndarray
    weights: np.ndarray

    def quantiles(self, levels: list[float]) -> np.ndarray:
        """Return each row's quantiles, with the shape (levels, rows)."""
        (ordered, share), rows = self._sorted, np.arange(len(self.outcomes))
        return np.array([ordered[rows, (share >= level - 1e-9).argmax(axis=1)] for level in levels])

    def best_estimate(self, loss: NumberLoss) -> np.ndarray:
        """Return the prediction with the least expected loss, for each row."""
        if loss.quantile is None:
            return loss.best_estimate(self.outcomes, self.weights)
        return np.asarray(self.quantiles([loss.quantile])[0])

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcomes in order, and the share of the weight up to each."""
        rows, size = self.outcomes.shape
        order = self.outcomes.argsort(axis=1) + size * np.arange(rows)[:, None]
        return self.outcomes.take(order), self.weights.take(order).cumsum(axis=1)


def quantiles(outcomes: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    """Return quantiles of each row's weighted outcomes, with the shape (levels, rows)."""
    return WeightedSample(outcomes, weights).quantiles(levels)
