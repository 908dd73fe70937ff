"""Estimate a number by the weighted mean of the pool, and by trees on what that leaves."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from personas.config import Settings
from personas.pool import boosting
from personas.tasks.examples import Examples
from personas.tasks.losses import AbsoluteError, NumberLoss, Pinball
from personas.tasks.significance import supported_share

_TREES = {"learning_rate": 0.08, "num_leaves": 63}
_ROBUST = {"objective": "huber", "alpha": 0.3, "learning_rate": 0.2, "num_leaves": 127}
_PLENTY_OF_ROWS = 250_000  # with these, the mean of the folds' trees is hardly better than one


@dataclass(frozen=True)
class Ensemble:
    """Hold the members' weights, and the trees that correct their weighted mean.

    The trees see the features and the members' answers, so they can shift weight row by row.
    """

    weights: np.ndarray  # by member
    shown: np.ndarray  # the positions of the members that the trees see
    scale: float  # the single best's usual error
    residual_models: list[Any]  # one without each fold, or none
    residual_share: float = 0
    models_asked: int | None = None  # of those, about a new row, if not all
    least_share: float = 0  # of the members' mean, below which the trees cannot take a rate

    def with_trees(
        self, train: Examples, validation: Examples, loss: NumberLoss, settings: Settings
    ) -> "Ensemble":
        """Fit the trees, and keep as much of their answer as the validation rows support."""
        mean = self._mean(train.predictions)
        rounds = settings.train.anchor_rounds
        seed = settings.seed
        inputs, residual = self._inputs(train.features, train.predictions), train.label - mean
        models = boosting.cross_fit(inputs, residual / self.scale, train, _aim(loss), rounds, seed)
        asked = 1 if len(train) >= _PLENTY_OF_ROWS else None
        whole = replace(self, residual_models=models, residual_share=1, models_asked=asked)
        start = self._mean(validation.predictions)
        step = whole.estimate(validation.features, validation.predictions) - start

        def losses(share: float) -> np.ndarray:
            return loss(validation.label, start + share * step)

        share = supported_share(
            losses, validation.weight, validation.block, settings.select.confidence
        )
        return replace(whole, residual_share=share) if share else self

    def estimate(
        self, features: np.ndarray, predictions: np.ndarray, fold: np.ndarray | None = None
    ) -> np.ndarray:
        """Estimate the label. Only train rows have a `fold`."""
        mean = self._mean(predictions)
        if not self.residual_models:
            return mean
        models = self.residual_models[: self.models_asked if fold is None else None]
        inputs = self._inputs(features, predictions)
        left = boosting.held_out(models, inputs, fold, boosting.raw_scores)
        estimate = mean + self.residual_share * self.scale * left[:, 0]
        return np.asarray(estimate.clip(self.least_share * mean) if self.least_share else estimate)

    def expect(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the expected `label - prediction` of each member."""
        assert predictions is not None
        return np.asarray(self.estimate(features, predictions, fold)[:, None] - predictions)

    def _mean(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray((predictions * self.weights).sum(axis=1))

    def _inputs(self, features: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        mean = self._mean(predictions)[:, None]
        answers = np.hstack([mean, predictions[:, self.shown] - mean]) / self.scale
        return np.hstack([features, answers], dtype=np.float32)


def _aim(loss: NumberLoss) -> dict[str, Any]:
    """Return LightGBM's settings for this loss.

    For the median, Huber's loss learns sooner than the absolute error, which then judges it.
    """
    if isinstance(loss, AbsoluteError):
        return _ROBUST | {"metric": "l1"}
    return _TREES | (loss.lightgbm if isinstance(loss, Pinball) else {"objective": "l2"})
