"""The pool: a grid search cut into independent trials, and the fitted regressors."""

import timeit
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import ParameterGrid

from personas.errors import SettingsError
from personas.method import regressors

_TIMED_ROWS = 2_000


@dataclass(frozen=True)
class Candidate:
    algorithm: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class PoolRows:
    features: np.ndarray
    label: np.ndarray
    fold: np.ndarray
    level_counts: list[int]
    seed: int

    def fit(self, candidate: Candidate, without_fold: int | None = None) -> Any:
        rows = self.fold != without_fold
        model = regressors.build(
            candidate.algorithm, candidate.parameters, self.level_counts, self.seed
        )
        with warnings.catch_warnings():
            # The search judges a model by its held-out error, converged or not.
            warnings.simplefilter("ignore", ConvergenceWarning)
            return model.fit(self.features[rows], self.label[rows])

    def trial(self, candidate: Candidate, fold: int) -> tuple[float, float]:
        """MAE and R² on one fold, after fitting on the others."""
        held = self.fold == fold
        predicted = self.fit(candidate, fold).predict(self.features[held])
        label = self.label[held]
        return mean_absolute_error(label, predicted), r2_score(label, predicted)


@dataclass(frozen=True)
class Pool:
    models: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return list(self.models)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Every regressor on every row, one column each."""
        return np.column_stack([model.predict(features) for model in self.models.values()])

    def microseconds_a_row(self, features: np.ndarray) -> dict[str, float]:
        batch = np.resize(features, (_TIMED_ROWS, features.shape[1]))
        seconds = {
            name: min(timeit.repeat(partial(model.predict, batch), number=1, repeat=2))
            for name, model in self.models.items()
        }
        return {name: 1e6 * time / _TIMED_ROWS for name, time in seconds.items()}

    def predict_chosen(self, features: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Each regressor on only the rows that chose it."""
        predictions = np.empty(len(features))
        for position, model in enumerate(self.models.values()):
            if (rows := chosen == position).any():
                predictions[rows] = model.predict(features[rows])
        return predictions


def candidates(algorithms: Sequence[str], grids: Mapping[Any, regressors.Grid]) -> list[Candidate]:
    """Every grid point. A grid given in `grids` replaces that algorithm's default."""
    found = []
    for name in algorithms:
        grid = grids.get(name, regressors.RECIPES[name].grid)
        try:
            for parameters in ParameterGrid(grid):
                regressors.build(name, parameters, [], seed=0)
                found.append(Candidate(name, parameters))
        except (TypeError, ValueError) as error:
            raise SettingsError(f"pool.grids.{name}: {' '.join(str(error).split())}") from error
    return found
