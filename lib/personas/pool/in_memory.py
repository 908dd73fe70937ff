"""Fit an estimator's own pool of scikit-learn models in memory, and judge them out of fold."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.utils import _safe_indexing

from personas.errors import InputError
from personas.features.duplicates import is_common
from personas.features.order import SWEPT_LEVELS, SWEPT_ROWS, breaks_order
from personas.pool import custom, refits, teaching
from personas.pool.fitted import probabilities
from personas.tasks.examples import by_fold, has_answer
from personas.tasks.losses import Correction
from personas.tasks.task import Classification, Regression, Task


def units(duplicates: np.ndarray, seed: int) -> np.ndarray:
    """Return a number for each row, in random order. Rows with the same hash share one."""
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
    fold: np.ndarray  # -1 for a held-out row, which the mean of all folds predicts
    classes: np.ndarray | None


def cross_fit(
    estimators: Mapping[str, Any],
    rows: Labelled,
    task: Task,
    seed: int,
    directions: Mapping[str, int] | None = None,
) -> tuple[dict[str, Member], np.ndarray]:
    """Fit those that work on all rows. Also return their predictions for unseen rows.

    One that does not rise or fall with a column as `directions` asks counts as failed.
    """
    pool, predictions, failures = {}, [], {}
    for name, estimator in estimators.items():
        try:
            member, out_of_fold = _cross_fitted(name, custom.seeded(estimator, seed), rows, task)
            for column, direction in (directions or {}).items():
                _check_order(member, rows.X, column, direction, task)
            pool[name] = member
            predictions.append(out_of_fold)
        except Exception as error:  # one bad estimator must not sink the others
            failures[name] = error
    if not predictions:
        raise next(iter(failures.values()))
    for name, failure in failures.items():
        warnings.warn(f"{name} is left out, because it failed: {failure}", stacklevel=5)
    return pool, np.stack(predictions, axis=1)


def _check_order(member: Member, X: Any, name: str, direction: int, task: Task) -> None:
    frame = pd.DataFrame(X)
    column = frame.columns[list(map(str, frame.columns)).index(name)]

    def predict(value: float) -> np.ndarray:
        swept = frame[:SWEPT_ROWS].copy()
        swept[column] = value
        return member.predict(swept if isinstance(X, pd.DataFrame) else swept.to_numpy(), task)

    if breaks_order(predict, frame[column].quantile(SWEPT_LEVELS, "lower").dropna(), direction):
        raise InputError(f"its predictions go the wrong way as {name!r} rises")


def _cross_fitted(
    name: str, estimator: Any, rows: Labelled, task: Task
) -> tuple[Member, np.ndarray]:
    is_train = rows.fold >= 0
    folds = {
        k: _fitted(estimator, rows, is_train & (rows.fold != k))
        for k in np.unique(rows.fold[is_train])
    }

    def unseen(fold: int, own: np.ndarray) -> np.ndarray:
        models = [folds[fold]] if fold >= 0 else folds.values()
        return np.asarray(
            np.mean([each.predict(_safe_indexing(rows.X, own), task) for each in models], axis=0)
        )

    predicted, member = by_fold(rows.fold, unseen), _fitted(estimator, rows, np.ones_like(is_train))
    if not is_train.all():
        probes = _safe_indexing(rows.X, np.flatnonzero(is_train)[: refits.PROBED_ROWS])
        refitted, *measured = (each.predict(probes, task) for each in (member, *folds.values()))
        usual_miss = refits.usual_miss(predicted[is_train], rows.label[is_train])
        if refits.strays(refitted, measured, usual_miss):
            warnings.warn(refits.kept_as_measured(name), stacklevel=6)
            member = _fitted(estimator, rows, is_train)
    if not (isinstance(task, Regression) and (known := has_answer(predicted) & is_train).any()):
        return member, predicted
    weight = np.ones(len(known)) if rows.weight is None else rows.weight
    correction = task.loss.correction(rows.label[known], predicted[known], weight[known])
    return replace(member, correction=correction), correction(predicted)


def _fitted(estimator: Any, rows: Labelled, taught: np.ndarray) -> Member:
    model, target, classes = custom.seeded(estimator, 0), rows.label[taught], np.empty(0)
    if rows.classes is not None:
        model = model if np.ptp(target) else DummyClassifier()
        classes = teaching.classes_for(model, rows.classes)
        target = classes[target]
    weight = None if rows.weight is None else rows.weight[taught]
    teaching.teach(model, _safe_indexing(rows.X, taught), target, weight)
    return Member(model, tuple(classes.tolist()))
