"""List the eight regressors as Tyrrell et al. (2020) had them: at their libraries' defaults.

All see the features as they are, with a category as its scaled code. None stops early on held rows.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LassoCV, RANSACRegressor, SGDRegressor
from sklearn.neural_network import MLPRegressor

from personas import threads
from personas.pool.classic import Classic, Linear, WeightedMedian
from personas.pool.forest import Forest
from personas.pool.recipes import Recipe, View


@dataclass(frozen=True)
class Perceptron:
    layers: list[Linear]

    @classmethod
    def of(cls, fitted: Any) -> "Perceptron":
        if fitted.activation != "relu":
            raise ValueError("only the activation relu can be stored")
        return cls(list(map(Linear, fitted.coefs_, fitted.intercepts_)))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        for layer in self.layers[:-1]:
            inputs = layer.predict(inputs).clip(0)
        return self.layers[-1].predict(inputs)


def as_forest(fitted: Any) -> Forest:
    """Convert scikit-learn's gradient boosting to a forest.

    A sum of boosted trees is the mean of the same trees, with other leaves.
    """
    trees = Forest.of(SimpleNamespace(estimators_=fitted.estimators_.ravel()))
    step = fitted.learning_rate * len(trees.roots)
    return replace(trees, leaves=fitted.init_.constant_ + step * trees.leaves)


def _catboost(seed: int) -> Any:
    from catboost import CatBoostRegressor

    quiet = {"verbose": False, "allow_writing_files": False}
    return CatBoostRegressor(random_seed=seed, thread_count=threads.allowed(), **quiet)


def _plain(estimator: Any, freeze: Any) -> Classic:
    return Classic(lambda seed: estimator(random_state=seed), freeze)


_LEARNERS = {
    "mlp": _plain(MLPRegressor, Perceptron.of),
    "catboost": Classic(_catboost, lambda fitted: fitted),
    "gradient_boosting": _plain(GradientBoostingRegressor, as_forest),
    "random_forest": _plain(RandomForestRegressor, Forest.of),
    "adaboost": _plain(AdaBoostRegressor, WeightedMedian.of),
    "ransac": _plain(RANSACRegressor, lambda fitted: Linear.of(fitted.estimator_)),
    "sgd": _plain(SGDRegressor, Linear.of),
    "lasso": _plain(LassoCV, Linear.of),
}
PUBLISHED = {name: Recipe(each, View.FEATURES) for name, each in _LEARNERS.items()}
