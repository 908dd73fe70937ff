"""List the eight built-in regressors and the eight classifiers.

The regressors are those of Tyrrell et al. (2020). In each table the slowest comes first, which is
the order that keeps executors evenly busy.
"""

from typing import Any

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    AdaBoostRegressor,
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import Lasso, LogisticRegression, RANSACRegressor, Ridge, SGDRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeRegressor

from personas.pool.boosted import CatBoost, LightGBM
from personas.pool.classic import Classic, Linear, NaiveBayes, WeightedMedian, class_forest
from personas.pool.forest import Forest
from personas.pool.large.boosted import learn_catboost, learn_lightgbm
from personas.pool.large.network import learn_network
from personas.pool.network import NeuralNetwork
from personas.pool.problem import Problem
from personas.pool.recipes import Recipe, View
from personas.pool.second_settings import catboost_on_generated_features, smooth_network
from personas.tasks.losses import AbsoluteError, Pinball

BOOSTED = ("catboost", "gradient_boosting")

_FOREST: Any = {"n_estimators": 40, "max_leaf_nodes": 2_000, "min_samples_leaf": 2}
STRONG = {
    "mlp": Recipe(
        NeuralNetwork(), View.WITH_LEVEL_MEANS, learn_large=learn_network, second=smooth_network
    ),
    "catboost": Recipe(
        CatBoost(), View.FEATURES, learn_large=learn_catboost, second=catboost_on_generated_features
    ),
    "gradient_boosting": Recipe(LightGBM(), View.WITH_LEVEL_MEANS, learn_large=learn_lightgbm),
}


def _sgd_aim(problem: Problem) -> dict[str, Any]:
    """Return the parameters that suit SGD to the loss.

    For the mean, a wide Huber loss is all but squared, and it cannot diverge.
    """
    return {} if isinstance(problem.loss, AbsoluteError | Pinball) else {"epsilon": 2}


def _forest_order(problem: Problem) -> dict[str, Any]:
    constraints = problem.constraints(problem.train.inputs.shape[1])
    return {"monotonic_cst": constraints} if problem.directions else {}


def _random_forest(seed: int) -> Any:
    return RandomForestRegressor(max_features=0.4, random_state=seed, **_FOREST)


def _adaboost(seed: int) -> Any:
    tree = DecisionTreeRegressor(max_depth=8, max_features=0.5)
    return AdaBoostRegressor(tree, n_estimators=15, learning_rate=0.3, random_state=seed)


def _ransac(seed: int) -> Any:
    return RANSACRegressor(
        Ridge(), min_samples=0.5, residual_threshold=1, max_trials=10, random_state=seed
    )


def _sgd(seed: int) -> Any:
    return SGDRegressor(
        "huber", epsilon=0.1, tol=1e-5, max_iter=50, average=True, random_state=seed
    )


def _lasso(seed: int) -> Any:
    return Lasso(1e-3, precompute=True, max_iter=2_000, random_state=seed)


REGRESSORS = STRONG | {
    "random_forest": Recipe(
        Classic(_random_forest, Forest.of, _forest_order), View.WITH_LEVEL_MEANS
    ),
    "adaboost": Recipe(Classic(_adaboost, WeightedMedian.of), View.WITH_LEVEL_MEANS),
    "ransac": Recipe(Classic(_ransac, lambda fitted: Linear.of(fitted.estimator_)), View.SCALED),
    "sgd": Recipe(Classic(_sgd, Linear.of, _sgd_aim), View.SCALED),
    "lasso": Recipe(Classic(_lasso, Linear.of), View.SCALED),
}


def _class_forest(seed: int) -> Any:
    return RandomForestClassifier(random_state=seed, **_FOREST)


def _extra_trees(seed: int) -> Any:
    return ExtraTreesClassifier(max_features=0.5, random_state=seed, **_FOREST)


def _logistic(seed: int) -> Any:
    return LogisticRegression(C=0.3, max_iter=200)


def _discriminant(seed: int) -> Any:
    return LinearDiscriminantAnalysis("lsqr", shrinkage=0.05)


CLASSIFIERS = STRONG | {
    "random_forest": Recipe(
        Classic(_class_forest, class_forest, _forest_order), View.WITH_LEVEL_MEANS
    ),
    "extra_trees": Recipe(
        Classic(_extra_trees, class_forest, _forest_order), View.WITH_LEVEL_MEANS
    ),
    "logistic": Recipe(Classic(_logistic, Linear.of_classes), View.SCALED),
    "discriminant": Recipe(Classic(_discriminant, Linear.of_classes), View.SCALED),
    "naive_bayes": Recipe(
        Classic(lambda _: GaussianNB(var_smoothing=0.1), NaiveBayes.of), View.SCALED
    ),
}
