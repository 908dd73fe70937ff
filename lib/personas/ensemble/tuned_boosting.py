"""Fit what a competent user would fit in place of all this: the better of two boosted models."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from personas.config import Settings
from personas.parallel import Fitting
from personas.pool.built_in import BOOSTED, REGRESSORS
from personas.pool.candidates import Candidate
from personas.pool.fitted import Classifier, Regressor
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.tasks.answers import Prediction
from personas.tasks.task import Task

_SEARCH_ROWS = 40_000


@dataclass(frozen=True)
class Refitted:
    """Predict with a built-in algorithm that has learnt from more rows than the pool."""

    model: Regressor | Classifier

    needs_predictions: ClassVar[bool] = False

    def answer(self, features: np.ndarray, predictions: Any = None) -> Prediction:
        return Prediction(self.model.predict(features))


def pool_will_do(settings: Settings, train_rows: int) -> bool:
    """Tell whether a boosted member is as good as a fit of its own would be.

    In time it may not be, since its folds let it run on for longer than later rows would.
    """
    has_every_row = settings.pool.cross_fit and train_rows <= settings.split.pool_rows
    return bool(has_every_row and settings.has_both_boosted and not settings.data.time)


def tuned_boosting(
    rows: PoolRows,
    held: PoolRows,
    task: Task,
    rounds: int,
    winner: str | None = None,
    outlook: Outlook | None = None,
) -> Fitting[Refitted]:
    """Plan the fits of the baseline `tuned_boosting`.

    The held rows stop each fit, and choose between them unless the pool has shown the `winner`.
    Only the better is fitted on every row.

    Only the better meets every row.
    """
    searched = rows[-_SEARCH_ROWS:]
    meets_every_row = len(searched) == len(rows)

    def fitted(name: str, some: PoolRows) -> Refitted:
        recipe = REGRESSORS[name]
        learner: Any = recipe.learner
        candidate = Candidate(
            name, {}, replace(recipe, learner=replace(learner, most_rounds=rounds))
        )
        return Refitted(candidate.in_time(outlook or Outlook()).fit(some, task, held).model)

    def trial(name: str) -> tuple[float, Refitted | None]:
        found = fitted(name, searched)
        loss = task.loss(held.label, found.model.predict(held.features)) @ held.shares
        return float(loss), found if meets_every_row else None

    def better(trials: list[tuple[float, Refitted | None]]) -> Refitted:
        at = int(np.argmin([loss for loss, _ in trials]))
        return trials[at][1] or fitted(BOOSTED[at], rows)

    if winner:
        return Fitting([], lambda _: fitted(winner, rows))
    return Fitting([partial(trial, name) for name in BOOSTED], better)
