"""Cut the pool's grid search into independent trials, and hold the fitted algorithms."""

import timeit
import warnings
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import ParameterGrid

from personas.errors import SettingsError
from personas.pool.classifiers import Classifier
from personas.pool.custom import CustomEstimator, FittedModel
from personas.pool.labelled import PoolRows
from personas.pool.preparation import Preparation, PreparedModel
from personas.pool.regressors import Grid, Recipe, Regressor
from personas.tasks.examples import has_answer
from personas.tasks.task import Regression, Task

_TIMED_ROWS = 2_000
_CLOSE_BEHIND = 1.03


class Figures(NamedTuple):
    """These figures are of a model on rows that it has not seen.

    Those of numbers are NaN for classes.
    """

    loss: float
    mae: float = np.nan
    r2: float = np.nan
    shift: float = 0  # of its `Correction`
    floor: float = np.nan

    @classmethod
    def of(cls, rows: PoolRows, predicted: np.ndarray, task: Task) -> "Figures":
        """Compute them on the rows that have a prediction."""
        if (answered := has_answer(predicted)).sum() < 2:
            raise ValueError("it gives no predictions, or only NaN")
        rows, predicted = rows[answered], predicted[answered]
        loss = float(task.loss(rows.label, predicted) @ rows.shares)
        if predicted.ndim > 1:
            return cls(loss)
        r2 = r2_score(rows.label, predicted, sample_weight=rows.weight)
        return cls(loss, np.abs(rows.label - predicted) @ rows.shares, r2)


@dataclass(frozen=True)
class Candidate:
    """Hold one point of an algorithm's grid."""

    algorithm: str
    parameters: dict[str, Any]
    recipe: Recipe | CustomEstimator
    shift: float = 0
    floor: float = np.nan

    def fit(self, rows: PoolRows, task: Task) -> Regressor | Classifier:
        with warnings.catch_warnings():
            # The search judges a model by its held-out error, converged or not.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = self.recipe.fit(self.parameters, rows, task)
        if isinstance(model, Regressor):
            floor = float(np.fmax(self.floor, task.loss.lowest))
            lowest = floor if np.isfinite(floor) else None
            return replace(model, label_mean=model.label_mean + self.shift, lowest=lowest)
        return model

    def trial(self, rows: PoolRows, held: PoolRows, task: Task) -> Figures:
        """Judge it as corrected for the loss. A user's own regressor is never shifted."""
        predicted = self.fit(rows, task).predict(held.features)
        if not (isinstance(task, Regression) and has_answer(predicted).all()):
            return Figures.of(held, predicted, task)
        correction = task.loss.correction(held.label, predicted, held.shares)
        if not isinstance(self.recipe, Recipe):
            correction = replace(correction, shift=0)
        floor = np.nan if correction.floor is None else correction.floor
        figures = Figures.of(held, correction(predicted), task)
        return figures._replace(shift=correction.shift, floor=floor)


@dataclass(frozen=True)
class Pool:
    """A model reads the encoded features, but a `FittedModel` reads the `raw` columns."""

    models: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return list(self.models)

    @property
    def fitted_elsewhere(self) -> list[str]:
        return [name for name, model in self.models.items() if isinstance(model, FittedModel)]

    def predict(self, features: np.ndarray, raw: pd.DataFrame) -> np.ndarray:
        """Predict every row with every model. The models lie along the second axis.

        NaN stands for no answer.
        """
        answers: dict[str, np.ndarray] = {}
        for names in self._prepared_alike:
            prepared = self.models[names[0]].prepare(features)
            answers |= {n: _finite(self.models[n].predict_prepared(prepared)) for n in names}
        for name in self.models.keys() - answers.keys():
            answers[name] = self.predict_one(name, features, raw)
        return np.stack([answers[name] for name in self.models], axis=1)

    def predict_one(self, name: str, features: np.ndarray, raw: pd.DataFrame) -> np.ndarray:
        model = self.models[name]
        return _finite(model.predict(raw if isinstance(model, FittedModel) else features))

    @cached_property
    def _prepared_alike(self) -> list[list[str]]:
        groups = defaultdict(list)
        for name, model in self.models.items():
            if isinstance(model, PreparedModel):
                parts = [getattr(model.preparation, each.name) for each in fields(Preparation)]
                key = joblib.hash((parts, model.positions), coerce_mmap=True)
                groups[key].append(name)
        return list(groups.values())

    def first_answer(
        self, ranking: np.ndarray, features: np.ndarray, raw: pd.DataFrame, known: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's best-ranked model that answers, and its answer. Others need not run."""
        choice, waiting, answers = ranking[:, 0].copy(), np.ones(len(features), bool), None
        for place in ranking.T:
            choice[waiting] = place[waiting]
            for position in np.unique(choice[waiting]):
                rows = waiting & (choice == position)
                if known is None:
                    given = self.predict_one(self.names[position], features[rows], raw[rows])
                else:
                    given = known[rows, position]
                answers = np.empty((len(rows), *given.shape[1:])) if answers is None else answers
                answers[rows], waiting[rows] = given, ~has_answer(given)
        return choice, np.asarray(answers)

    def microseconds_a_row(self, features: np.ndarray, raw: pd.DataFrame) -> dict[str, float]:
        rows = np.arange(_TIMED_ROWS) % len(features)
        batch = features[rows], raw.iloc[rows]
        seconds = {
            name: min(timeit.repeat(partial(self.predict_one, name, *batch), number=1, repeat=2))
            for name in self.models
        }
        return {name: 1e6 * time / _TIMED_ROWS for name, time in seconds.items()}


def _finite(predicted: Any) -> np.ndarray:
    values = np.asarray(predicted, float)
    return np.where(np.isfinite(values), values, np.nan)


def worth_another_fold(grid: list[Candidate], losses: dict[int, float]) -> list[int]:
    """Keep each algorithm's better half of the points, and any that is close behind its best."""
    loss = pd.Series(losses, dtype=float)
    own = loss.groupby([grid[at].algorithm for at in losses])
    is_kept = (loss <= own.transform("median")) | (loss <= _CLOSE_BEHIND * own.transform("min"))
    return list(loss.index[is_kept])


def grid_points(name: str, grid: Grid, recipe: Recipe | CustomEstimator) -> list[Candidate]:
    try:
        points = [Candidate(name, parameters, recipe) for parameters in ParameterGrid(grid)]
        for point in points:
            recipe.build(point.parameters, seed=0)
    except (TypeError, ValueError) as error:
        key = f"pool.grids.{name}" if isinstance(recipe, Recipe) else f"pool.regressors.{name}"
        raise SettingsError(f"{key}: {' '.join(str(error).split())}") from error
    return points
