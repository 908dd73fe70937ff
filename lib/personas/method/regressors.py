"""The paper's eight regressors, each with the preprocessing that suits it and a default grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import AdaBoostRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, RANSACRegressor, Ridge, SGDRegressor
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from personas.method.encoding import MISSING

Grid = dict[str, list[Any]]

_ONE_HOT_LEVELS = 40
_FEW_VALUES = 24
_MAX_DEVIATIONS = 8.0


@dataclass(frozen=True)
class Recipe:
    make: Callable[[], Any]
    grid: Grid
    is_tree: bool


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


def build(name: str, parameters: dict[str, Any], level_counts: Sequence[int], seed: int) -> Any:
    """An unfitted estimator for the matrix that `Encoding.transform` returns."""
    recipe = RECIPES[name]
    model = recipe.make().set_params(random_state=seed, **parameters)
    prepare = LevelMeans(level_counts) if recipe.is_tree else standardised(level_counts)
    # On a standardised label, one grid suits prices and rates alike.
    return BuiltIn(make_pipeline(prepare, model), transformer=StandardScaler(), check_inverse=False)


class BuiltIn(TransformedTargetRegressor):
    """It can predict in two steps, since the first is the costlier and several models share it."""

    @property
    def preparation(self) -> Any:
        return self.regressor_[0]

    def predict_prepared(self, prepared: np.ndarray) -> np.ndarray:
        standard = self.regressor_[-1].predict(prepared)
        return np.ravel(self.transformer_.inverse_transform(standard.reshape(-1, 1)))


class LevelMeans(TransformerMixin, BaseEstimator):
    """Append each category's shrunken mean label, which trees split better than its code.

    scikit-learn's TargetEncoder does this, but its seeding arguments differ between the versions
    that Spark platforms ship.
    """

    def __init__(self, level_counts: Sequence[int]) -> None:
        self.level_counts = level_counts

    def fit(self, features: np.ndarray, label: np.ndarray) -> "LevelMeans":
        self.means_ = {}
        for position, count in enumerate(self.level_counts):
            if count > 2:
                codes = self._codes(features, position)
                sums = np.bincount(codes, label - label.mean(), count + 2)
                self.means_[position] = sums / (np.bincount(codes, minlength=count + 2) + 5)
        return self

    def transform(self, features: np.ndarray) -> np.ndarray:
        means = [mean[self._codes(features, position)] for position, mean in self.means_.items()]
        return np.column_stack([features, *means]).astype(features.dtype)

    def fit_transform(self, features: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Cross-fitted, so that no row's own label reaches its inputs."""
        extended = self.fit(features, label).transform(features)
        for rest, held in KFold(5, shuffle=True, random_state=0).split(features):
            others = LevelMeans(self.level_counts).fit(features[rest], label[rest])
            extended[held] = others.transform(features[held])
        return extended

    def _codes(self, features: np.ndarray, position: int) -> np.ndarray:
        scaled = features[:, position] * self.level_counts[position]
        return np.rint(scaled).clip(-1).astype(int) + 1


def standardised(level_counts: Sequence[int]) -> Pipeline:
    # Codes go in as numbers too: sorted levels such as A1 to G5 often carry an order.
    numbers = make_pipeline(
        LevelMeans(level_counts),
        SimpleImputer(missing_values=MISSING, add_indicator=True, keep_empty_features=True),
        StandardScaler(),
        FunctionTransformer(np.clip, kw_args={"a_min": -_MAX_DEVIATIONS, "a_max": _MAX_DEVIATIONS}),
    )
    one_hot = OneHotEncoder(
        handle_unknown="infrequent_if_exist",
        min_frequency=10,
        max_categories=_ONE_HOT_LEVELS,
        sparse_output=False,
    )
    every = list(range(len(level_counts)))
    discrete = partial(_discrete_columns, level_counts=level_counts)
    return make_pipeline(
        # In single precision, a prediction would depend on the size of its batch.
        FunctionTransformer(np.asarray, kw_args={"dtype": np.float64}),
        ColumnTransformer([("numbers", numbers, every), ("levels", one_hot, discrete)]),
    )


def _discrete_columns(features: np.ndarray, level_counts: Sequence[int]) -> list[int]:
    """Categories, and numbers such as the hour that take few values."""
    return [
        position
        for position, count in enumerate(level_counts)
        if count > 2 or 2 < len(np.unique(features[:, position])) <= _FEW_VALUES
    ]
