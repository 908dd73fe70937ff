"""The estimators' pool: scikit-learn models, fitted here and judged out of fold."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing

from personas.features.twins import is_common
from personas.pool import custom
from personas.pool.classifiers import probabilities
from personas.tasks.examples import by_fold
from personas.tasks.task import Classification, Task

_FOLDS = 5


def usual(task: Task) -> dict[str, Any]:
    if isinstance(task, Classification):
        return {
            "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)),
            "extra_trees": ensemble.ExtraTreesClassifier(40, min_samples_leaf=2),
            "gradient_boosting": ensemble.HistGradientBoostingClassifier(
                early_stopping=False, l2_regularization=1
            ),
        }
    return {
        "ridge": make_pipeline(StandardScaler(), RidgeCV()),
        "extra_trees": ensemble.ExtraTreesRegressor(40, min_samples_leaf=2),
        "gradient_boosting": ensemble.HistGradientBoostingRegressor(),
    }


def units(twins: np.ndarray, seed: int) -> np.ndarray:
    """A number for each row, in random order. Rows with the same hash in `twins` share one."""
    _, first, kind, counts = np.unique(
        twins, return_index=True, return_inverse=True, return_counts=True
    )
    own = np.where(is_common(counts, len(twins))[kind], np.arange(len(twins)), first[kind])
    distinct, unit = np.unique(own, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[unit]


def predict(model: Any, X: Any, task: Task) -> np.ndarray:
    if isinstance(task, Classification):
        return probabilities(model, X, np.asarray(model.classes_, int), len(task.classes))
    return task.shown(np.ravel(model.predict(X)).astype(float))


def cross_fit(
    estimators: Mapping[str, Any],
    X: Any,
    label: np.ndarray,
    unit: np.ndarray,
    task: Task,
    seed: int,
) -> tuple[dict[str, Any], np.ndarray]:
    """Those that work, fitted on all rows; and their out-of-fold predictions."""
    fold = (unit if unit.any() else np.arange(len(unit))) % _FOLDS

    def fitted(estimator: Any, rows: np.ndarray) -> Any:
        is_one_class = isinstance(task, Classification) and np.ptp(label[rows]) == 0
        model = DummyClassifier() if is_one_class else custom.seeded(estimator, seed)
        return model.fit(_safe_indexing(X, rows), label[rows])

    def held_out(estimator: Any, k: int, rows: np.ndarray) -> np.ndarray:
        return predict(fitted(estimator, ~rows), _safe_indexing(X, rows), task)

    pool, predictions, failures = {}, [], {}
    for name, estimator in estimators.items():
        try:
            out_of_fold = by_fold(fold, partial(held_out, estimator))
            pool[name] = fitted(estimator, fold >= 0)
            predictions.append(out_of_fold)
        except Exception as error:  # one bad estimator must not sink the others
            failures[name] = error
    if not predictions:
        raise next(iter(failures.values()))
    for name, failure in failures.items():
        warnings.warn(f"{name} is left out, because it failed: {failure}", stacklevel=4)
    return pool, np.stack(predictions, axis=1)
