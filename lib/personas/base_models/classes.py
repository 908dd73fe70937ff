"""Give first probabilities of the classes, for a row's neighbours to correct.

The pool's log-probabilities are added up with learnt weights. Boosted trees then learn, from the
features and the pool's answers, where that sum is off.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from personas.config import Settings
from personas.pool import boosting
from personas.tasks.examples import Examples
from personas.tasks.losses import LogLoss
from personas.tasks.probabilities import logits
from personas.tasks.significance import supported_share

_TREES = {"learning_rate": 0.06, "num_leaves": 24, "min_data_in_leaf": 40, "lambda_l2": 10}
_SHOWN_CLASSES = 4  # with more, trees see only the sum and not each model's answer


@dataclass(frozen=True)
class ClassBaseModel:
    weights: np.ndarray  # by algorithm
    models: list[Any]  # one without each fold, or none
    shown_classes: int = _SHOWN_CLASSES
    shown: np.ndarray | None = None  # the positions of the members that the trees see, if not all
    tree_share: float = 1

    def with_trees(
        self, train: Examples, validation: Examples, settings: Settings
    ) -> "ClassBaseModel":
        """Fit the trees, and keep as much of their answer as the validation rows support."""
        inputs, start = self._inputs(train.features, train.predictions)
        classes = start.shape[1]
        parameters = _TREES | boosting.objective(LogLoss(), classes)
        start = start[:, 1] - start[:, 0] if classes == 2 else start
        rounds, seed = settings.train.anchor_rounds, settings.seed
        models = boosting.cross_fit(
            inputs, train.label, train, parameters, rounds, seed, init_score=start
        )
        whole, asked = replace(self, models=models), (validation.features, validation.predictions)
        plain, corrected = logits(self.expect(*asked)), logits(whole.expect(*asked))

        def losses(share: float) -> np.ndarray:
            return LogLoss()(validation.label, softmax(plain + share * (corrected - plain), axis=1))

        share = supported_share(
            losses, validation.weight, validation.block, settings.select.confidence
        )
        return replace(whole, tree_share=share) if share else self

    def expect(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each class's probability. Only train rows have a `fold`."""
        assert predictions is not None
        inputs, scores = self._inputs(features, predictions)
        if self.models:
            correction = boosting.held_out(self.models, inputs, fold, boosting.raw_scores)
            # Of two classes, it is the second's.
            scores[:, -correction.shape[1] :] += self.tree_share * correction
        return np.asarray(softmax(scores, axis=1))

    def _inputs(
        self, features: np.ndarray, predictions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        summed = (logits(predictions) * self.weights[:, None]).sum(axis=1)
        shown = predictions if self.shown is None else predictions[:, self.shown]
        shown = shown[..., 1:] if summed.shape[1] <= self.shown_classes else shown[:, :0]
        parts = [features, softmax(summed, axis=1)[:, 1:], shown.reshape(len(features), -1)]
        return np.hstack(parts, dtype=np.float32), summed
