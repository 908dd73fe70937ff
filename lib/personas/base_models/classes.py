"""The base model for classes gives first probabilities, for a row's neighbours to correct.

The pool's log-probabilities are added up with learnt weights. Boosted trees then learn, from the
features and the pool's answers, where that sum is off.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from personas.pool import boosting
from personas.tasks.examples import Examples
from personas.tasks.losses import LogLoss
from personas.tasks.probabilities import logits

_TREES = {"learning_rate": 0.06, "num_leaves": 24, "min_data_in_leaf": 40, "lambda_l2": 10}
_WEIGHED_ROWS = 30_000
_SHOWN_CLASSES = 4  # with more, trees see only the sum and not each model's answer


@dataclass(frozen=True)
class ClassBaseModel:
    weights: np.ndarray  # by algorithm
    models: list[Any]  # one without each fold, or none
    shown_classes: int = _SHOWN_CLASSES

    @classmethod
    def fit(cls, train: Examples, rounds: int, seed: int) -> "ClassBaseModel":
        base_model = cls(_weights(train[:_WEIGHED_ROWS]), [])
        if not rounds:
            return base_model
        inputs, start = base_model._inputs(train.features, train.predictions)
        classes = start.shape[1]
        parameters = _TREES | boosting.objective(LogLoss(), classes)
        start = start[:, 1] - start[:, 0] if classes == 2 else start
        models = boosting.cross_fit(
            inputs, train.label, train, parameters, rounds, seed, init_score=start
        )
        return replace(base_model, models=models)

    def expect(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> np.ndarray:
        """Each class's probability. Only train rows have a `fold`."""
        assert predictions is not None
        inputs, scores = self._inputs(features, predictions)
        if self.models:
            correction = boosting.held_out(self.models, inputs, fold, raw_score=True)
            scores[:, -correction.shape[1] :] += correction  # of two classes, it is the second's
        return np.asarray(softmax(scores, axis=1))

    def _inputs(
        self, features: np.ndarray, predictions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        summed = (logits(predictions) * self.weights[:, None]).sum(axis=1)
        shown = (
            predictions[..., 1:] if summed.shape[1] <= self.shown_classes else predictions[:, :0]
        )
        parts = [features, softmax(summed, axis=1)[:, 1:], shown.reshape(len(features), -1)]
        return np.hstack(parts, dtype=np.float32), summed


def _weights(rows: Examples) -> np.ndarray:
    """Those, none negative, that give the lowest log loss."""
    scores, label = logits(rows.predictions), rows.label.astype(int)
    of_label = scores[np.arange(len(rows)), :, label]

    def loss_and_slope(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        combined = softmax(weights @ scores, axis=1)
        slope = (scores @ combined[..., None])[..., 0] - of_label
        return rows.mean(LogLoss()(label, combined)), rows.mean(slope)

    count = scores.shape[1]
    found = minimize(loss_and_slope, np.full(count, 1 / count), jac=True, bounds=[(0, 3)] * count)
    return np.asarray(found.x)
