"""What a sceptic would try in place of per-row selection. Their settings are fixed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.preprocessing import StandardScaler

from personas.analysis.tuned_boosting import TunedBoosting
from personas.config import Rival, Settings
from personas.pool import boosting, regressors
from personas.pool.algorithms import PoolRows
from personas.selection.neighbours import NeighbourIndex
from personas.tasks.examples import Baseline, Examples
from personas.tasks.losses import Loss

_STACK = {"num_leaves": 127, "learning_rate": 0.1}
_STACK_ROUNDS = 300
_TUNING_ROWS = 3_000


def rival_names(settings: Settings) -> list[Rival]:
    """A performance table has no predictions to combine."""
    wanted, pickers = settings.evaluate.rivals, ("raw_neighbours", "error_forest")
    return [name for name in wanted if name in pickers or not settings.data.performance]


@dataclass(frozen=True)
class RawNeighbours:
    """The lowest mean error among the nearest rows in standardised features."""

    scaler: Any
    index: NeighbourIndex
    errors: np.ndarray
    k: int

    @classmethod
    def fit(cls, train: Examples, tuning: Examples, ks: Sequence[int]) -> "RawNeighbours":
        scaler = StandardScaler().fit(train.features)
        index = NeighbourIndex.exact(scaler.transform(train.features))
        errors, tuning = train.errors.astype(np.float32), tuning[:_TUNING_ROWS]
        near = index.search_quickly(
            scaler.transform(tuning.features), min(max(ks), len(train))
        ).positions
        rows = np.arange(len(tuning))
        k = min(ks, key=lambda k: tuning.errors[rows, errors[near[:, :k]].mean(1).argmin(1)].mean())
        return cls(scaler, index, errors, min(k, len(train)))

    def predict(self, features: np.ndarray) -> np.ndarray:
        near = self.index.search_quickly(self.scaler.transform(features), self.k).positions
        return self.errors[near].mean(axis=1)


@dataclass(frozen=True)
class Rivals:
    baseline: Baseline
    models: dict[str, Any]

    @classmethod
    def fit(
        cls,
        train: Examples,
        tuning: Examples,
        pool: PoolRows,
        baseline: Baseline,
        catboost_parameters: dict[str, Any],
        settings: Settings,
        loss: Loss,
    ) -> "Rivals":
        """Only the refits can use the `pool` rows, since the regressors have seen them."""
        seed, rounds = settings.seed, settings.evaluate.boosting_rounds
        every_row = np.vstack([pool.features, train.features]), np.r_[pool.label, train.label]

        def error_forest() -> Any:
            forest = RandomForestRegressor(
                n_estimators=100,
                min_samples_leaf=5,
                max_samples=min(len(train), settings.evaluate.forest_rows),
                random_state=seed,
                n_jobs=boosting.threads(),
            )
            return forest.fit(train.features, train.errors).set_params(n_jobs=1)

        def stack() -> Any:
            parameters = _STACK | {"objective": loss.objective}
            inputs = baseline.inputs(train.features, train.predictions)
            return boosting.fit(inputs, baseline.residual(train), parameters, _STACK_ROUNDS, seed)

        def refitted_catboost() -> Any:
            parameters = catboost_parameters | {"thread_count": boosting.threads()}
            recipe = regressors.RECIPES["catboost"]
            return recipe.fit(recipe.build(parameters, seed), *every_row, pool.blocks)

        makers = {
            "raw_neighbours": lambda: RawNeighbours.fit(train, tuning, settings.select.k),
            "error_forest": error_forest,
            "average": lambda: None,
            "stack": stack,
            "refitted_catboost": refitted_catboost,
            "tuned_boosting": lambda: TunedBoosting.fit(
                *every_row, tuning, pool.blocks, loss, rounds, seed
            ),
        }
        return cls(baseline, {name: makers[name]() for name in rival_names(settings)})

    def predict(self, features: np.ndarray, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """By selector: whole numbers where it picks an algorithm, and values where it is free."""
        answers = {}
        for name, model in self.models.items():
            if name == "average":
                answers[name] = predictions.mean(axis=1)
            elif name in ("refitted_catboost", "tuned_boosting"):
                answers[name] = model.predict(features)
            elif name == "stack":
                residual = model.predict(self.baseline.inputs(features, predictions))
                value = predictions[:, self.baseline.best] + residual * self.baseline.scale
                answers["stack_snapped"] = np.abs(predictions - value[:, None]).argmin(axis=1)
                answers["stack_free"] = value
            else:
                answers[name] = model.predict(features).argmin(axis=1)
        return answers
