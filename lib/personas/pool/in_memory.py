"""Fit the estimators' pool of scikit-learn models in memory, and judge them out of fold."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing

from personas.features.duplicates import is_common
from personas.pool import custom, teaching
from personas.pool.classifiers import probabilities
from personas.tasks.examples import by_fold, has_answer
from personas.tasks.losses import Correction, PoissonDeviance
from personas.tasks.task import Classification, Regression, Task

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
    assert isinstance(task, Regression)
    line, leaf, aim = RidgeCV(), 2, {}
    if isinstance(task.loss, PoissonDeviance):  # a leaf of few counts is often all zeros
        line, leaf = PoissonRegressor(alpha=1e-3, max_iter=300), 10
        aim = {"loss": "poisson", "learning_rate": 0.05, "max_leaf_nodes": 8}
    elif task.loss.quantile not in (None, 0.5):
        aim = {"loss": "quantile", "quantile": task.loss.quantile}
    return {
        "ridge": make_pipeline(StandardScaler(), line),
        "extra_trees": ensemble.ExtraTreesRegressor(40, min_samples_leaf=leaf),
        "gradient_boosting": ensemble.HistGradientBoostingRegressor(**aim),
    }


def units(duplicates: np.ndarray, seed: int) -> np.ndarray:
    """Return a number for each row, in random order.

    Rows with the same hash in `twins` share one.
    """
    _, first, kind, counts = np.unique(
        duplicates, return_index=True, return_inverse=True, return_counts=True
    )
    own = np.where(
        is_common(counts, len(duplicates))[kind], np.arange(len(duplicates)), first[kind]
    )
    distinct, unit = np.unique(own, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[unit]


@dataclass(frozen=True)
class Member:
    """Hold a fitted estimator, and how its answers are read."""

    estimator: Any
    classes: tuple[Any, ...] = ()  # what it calls each of the task's
    correction: Correction | None = None

    def predict(self, X: Any, task: Task) -> np.ndarray:
        if isinstance(task, Classification):
            known = teaching.class_positions(self.estimator.classes_, self.classes)
            return probabilities(self.estimator, X, known, len(task.classes))
        predicted = task.shown(teaching.ask(self.estimator, "predict", X).ravel().astype(float))
        return self.correction(predicted) if self.correction else predicted


@dataclass(frozen=True)
class Labelled:
    """Hold the rows that the pool learns from. With `classes`, a label is a position among them."""

    X: Any
    label: np.ndarray
    weight: np.ndarray | None
    unit: np.ndarray
    classes: np.ndarray | None


def cross_fit(
    estimators: Mapping[str, Any], rows: Labelled, task: Task, seed: int
) -> tuple[dict[str, Member], np.ndarray]:
    """Fit those that work on all rows. Also returns their out-of-fold predictions."""
    pool, predictions, failures = {}, [], {}
    for name, estimator in estimators.items():
        try:
            pool[name], out_of_fold = _cross_fitted(custom.seeded(estimator, seed), rows, task)
            predictions.append(out_of_fold)
        except Exception as error:  # one bad estimator must not sink the others
            failures[name] = error
    if not predictions:
        raise next(iter(failures.values()))
    for name, failure in failures.items():
        warnings.warn(f"{name} is left out, because it failed: {failure}", stacklevel=4)
    return pool, np.stack(predictions, axis=1)


def _cross_fitted(estimator: Any, rows: Labelled, task: Task) -> tuple[Member, np.ndarray]:
    fold = (rows.unit if rows.unit.any() else np.arange(len(rows.unit))) % _FOLDS
    predicted = by_fold(fold, partial(_held_out, estimator, rows, task))
    member = _fitted(estimator, rows, fold >= 0)
    if not (isinstance(task, Regression) and (known := has_answer(predicted)).any()):
        return member, predicted
    weight = np.ones(len(fold)) if rows.weight is None else rows.weight
    correction = task.loss.correction(rows.label[known], predicted[known], weight[known])
    return replace(member, correction=correction), correction(predicted)


def _held_out(estimator: Any, rows: Labelled, task: Task, _: int, held: np.ndarray) -> np.ndarray:
    return _fitted(estimator, rows, ~held).predict(_safe_indexing(rows.X, held), task)


def _fitted(estimator: Any, rows: Labelled, taught: np.ndarray) -> Member:
    model, target, classes = custom.seeded(estimator, 0), rows.label[taught], np.empty(0)
    if rows.classes is not None:
        model = model if np.ptp(target) else DummyClassifier()
        classes = teaching.classes_for(model, rows.classes)
        target = classes[target]
    weight = None if rows.weight is None else rows.weight[taught]
    teaching.teach(model, _safe_indexing(rows.X, taught), target, weight)
    return Member(model, tuple(classes.tolist()))
