"""Define one point of an algorithm's grid, and the figures by which it is judged."""

import math
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import ParameterGrid

from personas.errors import SettingsError
from personas.pool.custom import CustomEstimator
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.pool.large.stream import RowStream
from personas.pool.problem import SECOND, Learnt, SecondSetting
from personas.pool.recipes import Recipe
from personas.tasks.examples import has_answer
from personas.tasks.losses import Correction
from personas.tasks.task import Regression, Task

Grid = dict[str, list[Any]]

_MOST_GROWTH = 1.4
_LEAST_SHARE = 0.15  # for which a setting is worth refitting and serving


class Figures(NamedTuple):
    """Hold a model's figures on rows that it has not seen. Classes have only a `loss`."""

    loss: float
    mae: float = np.nan
    r2: float = np.nan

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
    algorithm: str
    parameters: dict[str, Any]
    recipe: Recipe | CustomEstimator
    correction: Correction = field(default_factory=Correction)

    @property
    def is_strong(self) -> bool:
        """Tell whether it can learn from all rows of a large table."""
        return isinstance(self.recipe, Recipe) and self.recipe.learn_large is not None

    @property
    def stream(self) -> RowStream | None:
        return self.recipe.stream if isinstance(self.recipe, Recipe) else None

    def on(self, stream: RowStream | None) -> "Candidate":
        """Let a strong member learn from these rows. It then takes `fit`'s only as a sample."""
        if isinstance(self.recipe, Recipe) and self.is_strong:
            return replace(self, recipe=replace(self.recipe, stream=stream))
        return self

    def in_time(self, outlook: Outlook) -> "Candidate":
        """Give a built-in member its outlook. One of the user's gets the rows as they are."""
        if isinstance(self.recipe, Recipe):
            return replace(self, recipe=replace(self.recipe, outlook=outlook))
        return self

    def without(self, *folds: int) -> "Candidate":
        """Leave these folds out of its stream, if it has one."""
        return self.on(self.stream and self.stream.without(*folds))

    def fit(self, rows: PoolRows, task: Task, held: PoolRows | None = None) -> Learnt:
        with warnings.catch_warnings():
            # A model is judged by its held-out error, converged or not.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "Only one sample available")  # of a rare class
            learnt = self.recipe.fit(self.parameters, rows, task, held)
        return learnt._replace(model=learnt.model.corrected(self.correction))

    def trial(self, rows: PoolRows, held: PoolRows, task: Task) -> Figures:
        """Fit it, and judge it on the held rows as corrected for the loss."""
        predicted = self.fit(rows, task, held).model.predict(held.features)
        return Figures.of(held, self.learning(held, predicted, task).correction(predicted), task)

    def learning(self, held: PoolRows, predicted: np.ndarray, task: Task) -> "Candidate":
        """Learn its correction from held-out predictions. A user's regressor is never shifted."""
        if not isinstance(task, Regression):
            return self
        found = Correction()
        if has_answer(predicted).all():
            found = task.loss.correction(held.label, predicted, held.shares)
        floor = found.floor
        if floor is None and np.isfinite(task.loss.lowest):
            floor = task.loss.lowest
        shift = found.shift if isinstance(self.recipe, Recipe) else 0
        return replace(self, correction=Correction(shift, floor))

    def lasting(self, fits: list[Learnt], growth: float) -> "Candidate":
        """Fix its length from where these fits stopped early, for `growth` times as many rows.

        Any second setting gets its length likewise, and the mean of its shares.
        """

        def grown(lengths: list[int]) -> int:
            return math.ceil(np.mean(lengths) * min(growth**0.6, _MOST_GROWTH))

        if not (found := [each.length for each in fits if each.length]):
            return self
        fixed: dict[str, Any] = {str(self.recipe.length_parameter): grown(found)}
        seconds = [each.second for each in fits if each.second]
        if (share := sum(each.share for each in seconds) / len(fits)) >= _LEAST_SHARE:
            share = 1.0 if share > 1 - _LEAST_SHARE else round(share, 2)
            fixed[SECOND] = SecondSetting(share, grown([each.length for each in seconds]))._asdict()
        return replace(self, parameters=self.parameters | fixed)


def grid_points(name: str, grid: Grid, recipe: Recipe | CustomEstimator) -> list[Candidate]:
    try:
        points = [Candidate(name, parameters, recipe) for parameters in ParameterGrid(grid)]
        for point in points:
            recipe.check(point.parameters)
    except (TypeError, ValueError) as error:
        key = f"pool.grids.{name}" if isinstance(recipe, Recipe) else f"pool.regressors.{name}"
        raise SettingsError(f"{key}: {' '.join(str(error).split())}") from error
    return points
