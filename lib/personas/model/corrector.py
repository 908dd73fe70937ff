"""Fit a few small trees that move an estimate to where late labels say that it should be.

They read only what the model says of a row. So they mend any estimate, be it one regressor's or a
baseline's, and they have too few inputs to learn a batch by heart.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from personas.tasks.losses import ClassLoss, Deviance, Loss
from personas.tasks.probabilities import logits

_ROUNDS, _ROWS_A_LEAF = 40, 20
_TREES = {"learning_rate": 0.1, "num_leaves": 8, "min_data_in_leaf": _ROWS_A_LEAF}
_REPEATABLE = {"deterministic": True, "force_row_wise": True, "num_threads": 1, "verbose": -1}
_LEAST_RATE, _LEAST_VOTE = 1e-6, 0.01


def evidence(estimate: np.ndarray, consensus: np.ndarray, picked: np.ndarray) -> np.ndarray:
    """Return the trees' inputs: the estimate, and the neighbours' distance from it and the pick."""
    if estimate.ndim > 1:
        estimate, consensus, picked = map(logits, (estimate, consensus + _LEAST_VOTE, picked))
    return np.column_stack([estimate, consensus - estimate, consensus - picked])


@dataclass(frozen=True)
class Corrector:
    trees: Any
    loss: Loss

    @classmethod
    def fit(
        cls,
        inputs: np.ndarray,
        estimate: np.ndarray,
        label: np.ndarray,
        weight: np.ndarray,
        loss: Loss,
    ) -> "Corrector | None":
        """Fit the trees on the rows' `evidence`, or return None if the rows are too few."""
        import lightgbm

        if len(label) < 2 * _ROWS_A_LEAF or (isinstance(loss, Deviance) and not label.any()):
            return None
        settings, start = loss.lightgbm | _TREES | _REPEATABLE, None
        if isinstance(loss, ClassLoss):
            settings, start = settings | {"num_class": estimate.shape[1]}, logits(estimate)
            settings |= {"lambda_l2": 1}  # or a class that is never met would sink without end
        elif isinstance(loss, Deviance):  # a factor, with the estimate as the exposure
            rate = estimate.clip(_LEAST_RATE)
            label, weight = label / rate, weight * rate ** (2 - loss.power)
        else:
            label = label - estimate
        rows = lightgbm.Dataset(inputs, label, weight=weight / weight.mean(), init_score=start)
        return cls(lightgbm.train(settings, rows, _ROUNDS), loss)

    def __call__(self, inputs: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        step = self.trees.predict(inputs, raw_score=True, num_threads=1)
        if isinstance(self.loss, ClassLoss):
            return np.asarray(softmax(logits(estimate) + step, axis=1))
        if isinstance(self.loss, Deviance):
            return np.asarray(estimate.clip(_LEAST_RATE) * np.exp(step))
        return np.asarray(estimate + step)
