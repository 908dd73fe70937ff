"""Define the eight built-in classifiers, each with a default grid."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

from personas.pool.labelled import PoolRows
from personas.pool.preparation import Preparation, PreparedModel
from personas.pool.regressors import CATBOOST, Recipe
from personas.pool.teaching import ask, class_positions, classes_for
from personas.tasks.probabilities import DOUBT, over_all_classes, with_doubt
from personas.tasks.task import Classification, Task


@dataclass(frozen=True)
class Classifier(PreparedModel):
    preparation: Preparation
    estimator: Any
    known: np.ndarray  # the positions of the classes that it has met
    classes: int
    doubt: float
    positions: list[int] | None = None
    taught: tuple[Any, ...] = ()  # what it calls the `known`, if not 0, 1 and so on

    @classmethod
    def fit(
        cls,
        model: Any,
        rows: PoolRows,
        task: Task,
        is_tree: bool,
        positions: list[int] | None = None,
        names: np.ndarray | None = None,
    ) -> "Classifier":
        """With `names` for the task's classes, it is taught those: a user's model may name one."""
        assert isinstance(task, Classification)
        features, levels = rows.columns(positions)
        known, label = np.unique(rows.label.astype(int), return_inverse=True)
        # With more classes, a category's mean label would be a mean of their positions.
        preparation, prepared = Preparation.fit(
            features, label * (len(known) == 2), levels, is_tree
        )
        model = model if len(known) > 1 else DummyClassifier()
        called = np.arange(len(known)) if names is None else classes_for(model, names[known])
        rows.teach(model, prepared, called[label])
        taught = np.asarray(getattr(model, "classes_", np.sort(called))).tolist()
        known, doubt = known[class_positions(taught, called)], max(1 / (len(rows) + 1), DOUBT)
        stored = getattr(model, "booster_", model)  # LightGBM's has a format of its own
        return cls(preparation, stored, known, len(task.classes), doubt, positions, tuple(taught))

    def predict_prepared(self, prepared: np.ndarray) -> np.ndarray:
        return probabilities(
            self.estimator, prepared, self.known, self.classes, self.doubt, self.taught
        )


def probabilities(
    model: Any,
    inputs: Any,
    known: np.ndarray,
    classes: int,
    doubt: float = DOUBT,
    taught: tuple[Any, ...] = (),
) -> np.ndarray:
    """Return all classes' probabilities. The model has met those `known`, and may only name one."""
    given = ask(model, "predict_proba" if hasattr(model, "predict_proba") else "predict", inputs)
    if hasattr(model, "fit") and not hasattr(model, "predict_proba"):
        names = taught or tuple(getattr(model, "classes_", range(len(known))))
        given = np.eye(len(known))[class_positions(given.ravel(), names)]
    return with_doubt(over_all_classes(given, known, classes), doubt)


class ClassRecipe(Recipe):
    def fit(self, parameters: dict[str, Any], rows: PoolRows, task: Task) -> Classifier:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Only one sample available")  # of a rare class
            return Classifier.fit(self.build(parameters, rows.seed), rows, task, self.is_tree)


def _catboost(seed: int) -> Any:
    from catboost import CatBoostClassifier

    return CatBoostClassifier(iterations=400, random_state=seed, **CATBOOST)


def _lightgbm(seed: int) -> Any:
    from lightgbm import LGBMClassifier

    # The penalty keeps the steps of a rare class from overshooting.
    settings = {"learning_rate": 0.08, "reg_lambda": 1, "colsample_bytree": 0.7}
    return LGBMClassifier(**settings, n_jobs=1, verbose=-1, random_state=seed)  # type: ignore[arg-type]


# Slowest first, which is the order that keeps executors evenly busy.
CLASSIFIERS: dict[str, Recipe] = {
    "catboost": ClassRecipe(_catboost, {"learning_rate": [0.05, 0.15]}, is_tree=True),
    "mlp": ClassRecipe(
        lambda seed: MLPClassifier((96,), learning_rate_init=0.003, max_iter=40, random_state=seed),
        {"alpha": [0.01, 0.3]},
        is_tree=False,
    ),
    "gradient_boosting": ClassRecipe(_lightgbm, {"num_leaves": [8, 40]}, is_tree=True),
    "random_forest": ClassRecipe(
        lambda seed: RandomForestClassifier(80, max_leaf_nodes=2_000, random_state=seed),
        {"min_samples_leaf": [1, 5]},
        is_tree=True,
    ),
    "extra_trees": ClassRecipe(
        lambda seed: ExtraTreesClassifier(
            60, max_features=0.6, max_leaf_nodes=2_000, random_state=seed
        ),
        {"min_samples_leaf": [1, 5]},
        is_tree=True,
    ),
    "logistic": ClassRecipe(
        lambda _: LogisticRegression(max_iter=200), {"C": [0.05, 2]}, is_tree=False
    ),
    "discriminant": ClassRecipe(
        lambda _: LinearDiscriminantAnalysis("lsqr"), {"shrinkage": [0.01, 0.2]}, is_tree=False
    ),
    "naive_bayes": ClassRecipe(
        lambda _: GaussianNB(), {"var_smoothing": [0.01, 0.3]}, is_tree=False
    ),
}
