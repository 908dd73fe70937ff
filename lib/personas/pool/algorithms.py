"""The pool: a grid search cut into independent trials, and the fitted regressors."""

import timeit
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import ParameterGrid

from personas.errors import SettingsError
from personas.features.blocks import Blocks
from personas.pool.custom import CustomRegressor, FittedModel
from personas.pool.regressors import RECIPES, Grid, Recipe, Regressor
from personas.tasks.losses import Loss

_TIMED_ROWS = 2_000


@dataclass(frozen=True)
class Candidate:
    algorithm: str
    parameters: dict[str, Any]
    recipe: Recipe | CustomRegressor


@dataclass(frozen=True)
class PoolRows:
    features: np.ndarray
    label: np.ndarray
    fold: np.ndarray
    blocks: Blocks
    seed: int

    def subset(self, rows: np.ndarray | slice) -> "PoolRows":
        return replace(
            self, features=self.features[rows], label=self.label[rows], fold=self.fold[rows]
        )

    def fit(self, candidate: Candidate, without_fold: int | None = None) -> Regressor:
        rows = self.fold != without_fold
        with warnings.catch_warnings():
            # The search judges a model by its held-out error, converged or not.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = candidate.recipe.build(candidate.parameters, self.seed)
            return candidate.recipe.fit(model, self.features[rows], self.label[rows], self.blocks)

    def trial(self, candidate: Candidate, fold: int, loss: Loss) -> tuple[float, float]:
        """The mean loss and R² on one fold, after fitting on the others."""
        held = self.fold == fold
        predicted = self.fit(candidate, fold).predict(self.features[held])
        return figures(self.label[held], predicted, loss)


def figures(label: np.ndarray, predicted: np.ndarray, loss: Loss) -> tuple[float, float]:
    """The mean loss and R² on the rows that have a prediction."""
    answered = np.isfinite(predicted := np.ravel(predicted))
    if answered.sum() < 2:
        raise ValueError("it gives no predictions, or only NaN")
    label, predicted = label[answered], predicted[answered]
    return loss(label, predicted).mean(), r2_score(label, predicted)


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
        """Every regressor on every row, one column each. NaN stands for no answer."""
        answers: dict[str, np.ndarray] = {}
        for names in self._prepared_alike:
            prepared = self.models[names[0]].prepare(features)
            answers |= {n: _finite(self.models[n].predict_prepared(prepared)) for n in names}
        return np.column_stack(
            [
                answers[n] if n in answers else self.predict_one(n, features, raw)
                for n in self.models
            ]
        )

    def predict_one(self, name: str, features: np.ndarray, raw: pd.DataFrame) -> np.ndarray:
        model = self.models[name]
        predicted = model.predict(raw if isinstance(model, FittedModel) else features)
        return _finite(predicted).reshape(len(features))

    @cached_property
    def _prepared_alike(self) -> list[list[str]]:
        groups = defaultdict(list)
        for name, model in self.models.items():
            if isinstance(model, Regressor):
                groups[joblib.hash((model.preparation, model.positions), coerce_mmap=True)].append(
                    name
                )
        return list(groups.values())

    def first_answer(
        self, ranking: np.ndarray, features: np.ndarray, raw: pd.DataFrame, known: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best-ranked regressor that answers, and its answer. Others need not run."""
        choice, prediction = ranking[:, 0].copy(), np.full(len(features), np.nan)
        for place in ranking.T:
            waiting = np.isnan(prediction)
            choice[waiting] = place[waiting]
            for position in np.unique(choice[waiting]):
                rows = waiting & (choice == position)
                prediction[rows] = (
                    self.predict_one(self.names[position], features[rows], raw[rows])
                    if known is None
                    else known[rows, position]
                )
        return choice, prediction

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


def candidates(algorithms: Sequence[str], grids: Mapping[Any, Grid]) -> list[Candidate]:
    """Every grid point. A grid given in `grids` replaces that algorithm's default."""
    return [
        point
        for name in algorithms
        for point in grid_points(name, grids.get(name, RECIPES[name].grid), RECIPES[name])
    ]


def grid_points(name: str, grid: Grid, recipe: Recipe | CustomRegressor) -> list[Candidate]:
    try:
        points = [Candidate(name, parameters, recipe) for parameters in ParameterGrid(grid)]
        for point in points:
            recipe.build(point.parameters, seed=0)
    except (TypeError, ValueError) as error:
        key = f"pool.grids.{name}" if isinstance(recipe, Recipe) else f"pool.regressors.{name}"
        raise SettingsError(f"{key}: {' '.join(str(error).split())}") from error
    return points
