"""Estimate each regressor's signed residual on a row with trees.

Neighbours then replay what the base model leaves over. Two kinds of model are mixed, by the weight
that does best out of fold. A train row is estimated by the models that never saw its fold, and a
new row by the mean of all folds.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from personas import threads
from personas.pool import boosting
from personas.pool.forest import Forest
from personas.tasks.examples import FOLDS, Examples, SingleBest
from personas.tasks.losses import NumberLoss

_ROBUST = {"objective": "huber", "alpha": 0.3, "learning_rate": 0.2, "num_leaves": 127}
_SQUARED = {"objective": "l2", "learning_rate": 0.08, "num_leaves": 63}
_IMITATION = {"objective": "l2", "learning_rate": 0.15, "num_leaves": 63, "min_data_in_leaf": 10}
_JUDGED_ROWS = 30_000


@dataclass(frozen=True)
class NumberBaseModel:
    """Estimate each regressor's residual without running it, by imitating its offset from the best.

    It also boosts the best's residual, and its second model is a forest on all the residuals. A
    stored `informed` model may have one that sees the predictions, and boosts the label as well.
    """

    single_best: SingleBest
    residual_models: list[Any]
    second_models: list[Any]
    offset_models: dict[int, Any]  # empty for `informed`
    second_weight: float = 0
    best_model: Any = None  # for `route`: it imitates the best regressor itself

    @classmethod
    def fit(
        cls,
        train: Examples,
        single_best: SingleBest,
        loss: NumberLoss,
        rounds: int,
        seed: int,
    ) -> "NumberBaseModel":
        loss = loss.central
        robust = {"metric": loss.objectives[0], **(_SQUARED if loss.quantile is None else _ROBUST)}
        residual = single_best.residual(train)
        residual_models = boosting.cross_fit(train.features, residual, train, robust, rounds, seed)
        second = [_forest(train[train.fold != fold], seed + fold) for fold in range(FOLDS)]
        # No label enters an imitation, so these need no folds.
        best, offsets = single_best.best, single_best.offsets(train.predictions)

        def imitation(position: int, own_threads: int) -> Any:
            target, length = offsets[:, position], max(rounds * 5 // 8, 1)
            if position == best:
                target, length = train.predictions[:, best] / single_best.scale, rounds
            parameters = _IMITATION | {"num_threads": own_threads}
            return boosting.fit(train.features, target, parameters, length, seed)

        offset_models = dict(enumerate(boosting.side_by_side(imitation, offsets.shape[1])))
        best_model = offset_models.pop(best)
        base_model = cls(single_best, residual_models, second, offset_models, 0, best_model)

        judged = train[:_JUDGED_ROWS]
        rows = judged.features, None, judged.fold
        one, other = base_model._first(*rows), base_model._second(*rows)
        weights = np.linspace(0, 1, 11)
        left = judged.residuals - one
        # The regressors that get picked matter most, and they have the smallest errors.
        importance = 1 / (np.abs(judged.residuals).mean(axis=0) + single_best.scale * 1e-9) ** 2
        losses = [judged.mean(loss(left, w * (other - one))) @ importance for w in weights]
        return replace(base_model, second_weight=float(weights[np.argmin(losses)]))

    def expect(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the expected `label - prediction` of each regressor.

        Only train rows have a `fold`.
        """
        one = self._first(features, predictions, fold)
        if not self.second_weight:  # trees are most of the cost of placing a row
            return one
        return one + self.second_weight * (self._second(features, predictions, fold) - one)

    def imitate_best(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(boosting.predicted(self.best_model, features) * self.single_best.scale)

    def _first(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None
    ) -> np.ndarray:
        residual = boosting.held_out(
            self.residual_models, self.single_best.inputs(features, predictions), fold
        )
        if predictions is not None:
            offsets = self.single_best.offsets(predictions)
        else:
            offsets = np.zeros((len(features), len(self.offset_models) + 1))
            for position, model in self.offset_models.items():
                offsets[:, position] = boosting.predicted(model, features)
        return (residual - offsets) * self.single_best.scale

    def _second(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None
    ) -> np.ndarray:
        second = boosting.held_out(self.second_models, features, fold)
        return second if predictions is None else second * self.single_best.scale - predictions


def _forest(train: Examples, seed: int) -> Forest:
    forest = ExtraTreesRegressor(
        n_estimators=24,
        min_samples_leaf=max(3, len(train) // 10_000),  # bounds the model's size
        max_features=0.7,
        random_state=seed,
        n_jobs=threads.allowed(),
    )
    return Forest.of(forest.fit(train.features, train.residuals, train.weight))
