"""The paper's eight regressors, each with the preprocessing that suits it and a default grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Lasso, RANSACRegressor, Ridge, SGDRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from personas.features.blocks import Blocks
from personas.pool.preparation import Preparation

Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class Recipe:
    make: Callable[[], Any]
    grid: Grid
    is_tree: bool

    def build(self, parameters: dict[str, Any], seed: int) -> Any:
        return self.make().set_params(random_state=seed, **parameters)

    def fit(
        self, model: Any, features: np.ndarray, label: np.ndarray, blocks: Blocks
    ) -> "Regressor":
        # On a standardised label, one grid suits prices and rates alike.
        scaler = StandardScaler().fit(label[:, None])
        label = scaler.transform(label[:, None])[:, 0]
        preparation, prepared = Preparation.fit(features, label, blocks.categories, self.is_tree)
        return Regressor(preparation, model.fit(prepared, label), scaler.mean_[0], scaler.scale_[0])


def _catboost() -> Any:
    from catboost import CatBoostRegressor

    return CatBoostRegressor(
        iterations=800, border_count=128, thread_count=1, verbose=False, allow_writing_files=False
    )


# Slowest first, which is the order that keeps executors evenly busy.
RECIPES = {
    "catboost": Recipe(_catboost, {"depth": [6], "learning_rate": [0.04, 0.12]}, is_tree=True),
    "mlp": Recipe(
        lambda: MLPRegressor(
            hidden_layer_sizes=(64, 32),
            learning_rate_init=0.002,
            early_stopping=True,
            n_iter_no_change=15,
            tol=1e-5,
            max_iter=200,
        ),
        {"alpha": [0.02, 0.3]},
        is_tree=False,
    ),
    "random_forest": Recipe(
        lambda: RandomForestRegressor(n_estimators=80, min_samples_leaf=2, max_leaf_nodes=2_000),
        {"max_features": [0.3, 0.6]},
        is_tree=True,
    ),
    "gradient_boosting": Recipe(
        lambda: GradientBoostingRegressor(
            loss="huber", n_estimators=100, subsample=0.7, max_features=0.4, min_samples_leaf=5
        ),
        {"max_depth": [4, 7]},
        is_tree=True,
    ),
    "adaboost": Recipe(
        lambda: AdaBoostRegressor(
            DecisionTreeRegressor(max_depth=8, max_features=0.5), n_estimators=25
        ),
        {"learning_rate": [0.1, 1.0]},
        is_tree=True,
    ),
    "ransac": Recipe(
        lambda: RANSACRegressor(Ridge(), min_samples=0.5, max_trials=15),
        {"residual_threshold": [0.3, 1.0]},
        is_tree=False,
    ),
    "sgd": Recipe(
        lambda: SGDRegressor(loss="huber", epsilon=0.1, tol=1e-5, max_iter=200, average=True),
        {"alpha": [1e-5, 1e-3]},
        is_tree=False,
    ),
    "lasso": Recipe(
        lambda: Lasso(precompute=True, max_iter=2_000),
        {"alpha": [1e-4, 1e-3, 1e-2]},
        is_tree=False,
    ),
}


@dataclass(frozen=True)
class Regressor:
    """It predicts in two steps, since the first is the costlier and several regressors share it."""

    preparation: Preparation
    estimator: Any
    label_mean: float = 0
    label_scale: float = 1
    positions: list[int] | None = None  # of the features that it reads, if not all

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.predict_prepared(self.prepare(features))

    def prepare(self, features: np.ndarray) -> np.ndarray:
        own = features if self.positions is None else features[:, self.positions]
        return self.preparation.transform(own)

    def predict_prepared(self, prepared: np.ndarray) -> np.ndarray:
        return np.ravel(self.estimator.predict(prepared)) * self.label_scale + self.label_mean
