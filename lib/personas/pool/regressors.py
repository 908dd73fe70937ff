"""Define the paper's eight regressors, each with its preprocessing and a default grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Lasso, RANSACRegressor, Ridge, SGDRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from personas.pool.labelled import PoolRows
from personas.pool.preparation import Preparation, PreparedModel
from personas.pool.teaching import ask
from personas.tasks.task import Regression, Task

Grid = dict[str, list[Any]]

CATBOOST = {"border_count": 128, "thread_count": 1, "verbose": False, "allow_writing_files": False}


@dataclass(frozen=True)
class Recipe:
    make: Callable[[int], Any]  # from a seed
    grid: Grid
    is_tree: bool
    # The parameters with which it aims at a quantile of the label, or with None at its mean.
    aim: Callable[[float | None], dict[str, Any]] = lambda quantile: {}

    def build(self, parameters: dict[str, Any], seed: int) -> Any:
        return self.make(seed).set_params(**parameters)

    def fit(self, parameters: dict[str, Any], rows: PoolRows, task: Task) -> Any:
        assert isinstance(task, Regression)
        # On a standardised label, one grid suits prices and rates alike.
        scaler = StandardScaler().fit(rows.label[:, None])
        label = scaler.transform(rows.label[:, None])[:, 0]
        levels = rows.blocks.categories
        preparation, prepared = Preparation.fit(rows.features, label, levels, self.is_tree)
        model = self.build(self.aim(task.loss.quantile) | parameters, rows.seed)
        return Regressor(
            preparation, rows.teach(model, prepared, label), scaler.mean_[0], scaler.scale_[0]
        )


def _catboost(seed: int) -> Any:
    from catboost import CatBoostRegressor

    return CatBoostRegressor(iterations=800, random_state=seed, **CATBOOST)


def _catboost_aim(quantile: float | None) -> dict[str, Any]:
    return {} if quantile in (None, 0.5) else {"loss_function": f"Quantile:alpha={quantile}"}


def _boosting_aim(quantile: float | None) -> dict[str, Any]:
    if quantile is None:
        return {"loss": "squared_error"}
    return {} if quantile == 0.5 else {"loss": "quantile", "alpha": quantile}


def _sgd_aim(quantile: float | None) -> dict[str, Any]:
    return {"epsilon": 2} if quantile is None else {}  # all but squared, and it cannot diverge


# Slowest first, which is the order that keeps executors evenly busy.
REGRESSORS = {
    "catboost": Recipe(
        _catboost, {"depth": [6], "learning_rate": [0.04, 0.12]}, is_tree=True, aim=_catboost_aim
    ),
    "mlp": Recipe(
        lambda seed: MLPRegressor(
            hidden_layer_sizes=(64, 32),
            learning_rate_init=0.002,
            early_stopping=True,
            n_iter_no_change=15,
            tol=1e-5,
            max_iter=200,
            random_state=seed,
        ),
        {"alpha": [0.02, 0.3]},
        is_tree=False,
    ),
    "random_forest": Recipe(
        lambda seed: RandomForestRegressor(
            80, min_samples_leaf=2, max_leaf_nodes=2_000, random_state=seed
        ),
        {"max_features": [0.3, 0.6]},
        is_tree=True,
    ),
    "gradient_boosting": Recipe(
        lambda seed: GradientBoostingRegressor(
            loss="huber",
            n_estimators=100,
            subsample=0.7,
            max_features=0.4,
            min_samples_leaf=5,
            random_state=seed,
        ),
        {"max_depth": [4, 7]},
        is_tree=True,
        aim=_boosting_aim,
    ),
    "adaboost": Recipe(
        lambda seed: AdaBoostRegressor(
            DecisionTreeRegressor(max_depth=8, max_features=0.5), n_estimators=25, random_state=seed
        ),
        {"learning_rate": [0.1, 1.0]},
        is_tree=True,
    ),
    "ransac": Recipe(
        lambda seed: RANSACRegressor(Ridge(), min_samples=0.5, max_trials=15, random_state=seed),
        {"residual_threshold": [0.3, 1.0]},
        is_tree=False,
    ),
    "sgd": Recipe(
        lambda seed: SGDRegressor(
            loss="huber", epsilon=0.1, tol=1e-5, max_iter=200, average=True, random_state=seed
        ),
        {"alpha": [1e-5, 1e-3]},
        is_tree=False,
        aim=_sgd_aim,
    ),
    "lasso": Recipe(
        lambda seed: Lasso(precompute=True, max_iter=2_000, random_state=seed),
        {"alpha": [1e-4, 1e-3, 1e-2]},
        is_tree=False,
    ),
}


@dataclass(frozen=True)
class Regressor(PreparedModel):
    preparation: Preparation
    estimator: Any
    label_mean: float = 0
    label_scale: float = 1
    positions: list[int] | None = None
    lowest: float | None = None  # under a loss that allows no prediction below it

    def predict_prepared(self, prepared: np.ndarray) -> np.ndarray:
        if type(self.estimator).__module__.startswith("catboost."):
            prepared = np.asfortranarray(
                prepared
            )  # it would lay out the columns itself, but slowly
        values = (
            ask(self.estimator, "predict", prepared).ravel() * self.label_scale + self.label_mean
        )
        return values if self.lowest is None else values.clip(self.lowest)
