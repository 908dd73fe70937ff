"""Hold the fitted members of the pool, and run them."""

import timeit
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import joblib
import numpy as np
import pandas as pd

from personas.pool.custom import FittedModel
from personas.pool.preparation import PreparedModel
from personas.tasks.examples import has_answer

_TIMED_ROWS = 2_000


class _Latecomer:
    def predict(self, features: np.ndarray) -> np.ndarray:
        return np.full(len(features), np.nan)


@dataclass(frozen=True)
class Pool:
    """A model reads the encoded features, but a `FittedModel` reads the `raw` columns."""

    models: dict[str, Any]
    weights: np.ndarray | None = None  # in the ensemble

    @property
    def names(self) -> list[str]:
        return list(self.models)

    def joined_by(self, names: Sequence[str]) -> "Pool":
        """Add algorithms of which the run's rows hold no results."""
        return replace(self, models=self.models | dict.fromkeys(names, _Latecomer()))

    def without_latecomers(self) -> "Pool":
        own = {name: each for name, each in self.models.items() if not isinstance(each, _Latecomer)}
        return self if len(own) == len(self.models) else replace(self, models=own)

    @property
    def shares(self) -> np.ndarray:
        """Return each member's share of the weight, or NaN where there is no ensemble."""
        if self.weights is None or not self.weights.any():
            return np.full(len(self.models), np.nan)
        return np.asarray(self.weights / self.weights.sum())

    @property
    def fitted_elsewhere(self) -> list[str]:
        return [name for name, model in self.models.items() if isinstance(model, FittedModel)]

    def predict(
        self, features: np.ndarray, raw: pd.DataFrame, idle: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Predict every row with every model. The models lie along the second axis.

        NaN stands for no answer. The models at the `idle` positions are not run, and give that.
        """
        wanted = {name for at, name in enumerate(self.models) if at not in idle}
        answers: dict[str, np.ndarray] = {}
        for alike in self._prepared_alike:
            if names := wanted.intersection(alike):
                prepared = self.models[alike[0]].prepare(features)
                answers |= {n: _finite(self.models[n].predict_prepared(prepared)) for n in names}
        for name in wanted - answers.keys():
            answers[name] = self.predict_one(name, features, raw)
        silence = np.full_like(next(iter(answers.values())), np.nan)
        return np.stack([answers.get(name, silence) for name in self.models], axis=1)

    def predict_one(self, name: str, features: np.ndarray, raw: pd.DataFrame) -> np.ndarray:
        model = self.models[name]
        return _finite(model.predict(raw if isinstance(model, FittedModel) else features))

    @cached_property
    def _prepared_alike(self) -> list[list[str]]:
        groups = defaultdict(list)
        for name, model in self.models.items():
            if isinstance(model, PreparedModel):
                key = joblib.hash((model.preparation, model.positions), coerce_mmap=True)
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
