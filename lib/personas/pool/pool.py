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
from personas.pool.fitted import outlook_of, with_level
from personas.pool.in_time.level import Level
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.pool.preparation import PreparedModel
from personas.tasks.examples import has_answer

_TIMED_ROWS = 2_000


class _Added:
    """Stand in for an algorithm that an update has added, and that predicts nothing."""

    def predict(self, features: np.ndarray) -> np.ndarray:
        return np.full(len(features), np.nan)


@dataclass(frozen=True)
class Pool:
    """Hold the fitted algorithms by name.

    A model reads the encoded features, but a `FittedModel` reads the `raw` columns.
    """

    models: dict[str, Any]
    weights: np.ndarray | None = None  # in the ensemble

    @property
    def names(self) -> list[str]:
        return list(self.models)

    def joined_by(self, names: Sequence[str]) -> "Pool":
        """Add algorithms of which the run's rows hold no results."""
        return replace(self, models=self.models | dict.fromkeys(names, _Added()))

    def as_trained(self) -> "Pool":
        """Return the pool without what updates have added: algorithms, or periods of the level."""
        if self.outlook.updated_level:
            return self.with_level(self.outlook.level)
        own = {name: each for name, each in self.models.items() if not isinstance(each, _Added)}
        return self if len(own) == len(self.models) else replace(self, models=own)

    @property
    def outlook(self) -> Outlook:
        """Return how the built-in members treat time, which is the same for them all."""
        found = map(outlook_of, self.models.values())
        return next((each for each in found if each.position is not None), Outlook())

    def with_level(self, level: Level | None, updated: Level | None = None) -> "Pool":
        """Return the pool whose members follow this level, or the `updated` one in its place."""
        if level is None:
            return self
        models = {name: with_level(each, level, updated) for name, each in self.models.items()}
        return replace(self, models=models)

    def level_after(self, rows: PoolRows) -> Level | None:
        """Extend the level by late rows, as the member with the most weight sees them."""
        if not (level := self.outlook.level):
            return None
        members = zip(self.models.values(), np.nan_to_num(self.shares), strict=True)
        member = max(members, key=lambda each: (bool(outlook_of(each[0]).level), each[1]))[0]
        time = self.outlook.times(rows.features)
        expected = level.link.applied(member.predict(rows.features), -level.forecast(time))
        extended = level.extended(rows, time, expected)
        return None if extended is level else extended.tuned()

    @property
    def follows_level(self) -> tuple[int, ...]:
        """Return the positions of the members that have a level."""
        return tuple(at for at, each in enumerate(self.models.values()) if outlook_of(each).level)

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
                for name in names:
                    own = (model := self.models[name]).predict_prepared(prepared)
                    answers[name] = _finite(model.outlook.restored(own, features))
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
                seen = (
                    model.positions,
                    model.outlook.hidden,
                    model.outlook.latest,
                    model.outlook.position,
                )
                key = joblib.hash((model.preparation, seen), coerce_mmap=True)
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
