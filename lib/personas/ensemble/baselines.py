"""Fit the simpler approaches that per-row selection has to beat. Their settings are fixed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.preprocessing import StandardScaler

from personas import threads
from personas.config import Settings
from personas.embedding.training_data import TrainingData
from personas.ensemble.decision import PICKERS, Baseline
from personas.ensemble.tuned_boosting import Refitted, tuned_boosting
from personas.neighbours.index import NeighbourIndex
from personas.parallel import Fitting
from personas.pool import boosting
from personas.pool.boosted import CatBoost
from personas.pool.forest import Forest
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.pool.recipes import Recipe, View
from personas.tasks.answers import Prediction, Ranking
from personas.tasks.examples import Examples, SingleBest
from personas.tasks.task import Classification, PerformanceTable, Regression, Task

_STACK = {"num_leaves": 127, "learning_rate": 0.1}
_STACK_ROUNDS = 300
_FOREST_TREES, _GROVE_TREES = 100, 10
_TUNING_ROWS = 3_000
_OF_TASK = {
    Regression: (*PICKERS, "average", "stack", "refitted_catboost", "tuned_boosting"),
    Classification: (*PICKERS, "average", "tuned_boosting"),
    PerformanceTable: PICKERS,
}


def baseline_names(settings: Settings, task: Task) -> list[str]:
    """Return those that were asked for. A pick is by default measured against the error forest."""
    usual = ["tuned_boosting", *(["error_forest"] if settings.method != "informed" else [])]
    asked = usual if settings.evaluate.rivals is None else settings.evaluate.rivals
    return [name for name in asked if name in _OF_TASK[type(task)]]


@dataclass(frozen=True)
class RawNeighbours:
    """Pick the algorithm with the lowest mean error among the nearest rows in scaled features."""

    centre: np.ndarray
    spread: np.ndarray
    index: NeighbourIndex
    errors: np.ndarray
    k: int

    needs_predictions: ClassVar[bool] = False

    @classmethod
    def fit(cls, train: Examples, tuning: Examples, ks: Sequence[int]) -> "RawNeighbours":
        scaler, tuning = StandardScaler().fit(train.features), tuning[:_TUNING_ROWS]
        index = NeighbourIndex.exact(scaler.transform(train.features))
        widest = cls(scaler.mean_, scaler.scale_, index, train.errors, min(max(ks), len(train)))
        near = widest._errors_near(tuning.features)
        losses = [tuning.mean(tuning.errors_by(near[:, :k].mean(axis=1).argsort())) for k in ks]
        return replace(widest, k=min(ks[int(np.argmin(losses))], len(train)))

    def answer(self, features: np.ndarray, predictions: Any) -> Ranking:
        return Ranking(self._errors_near(features).mean(axis=1).argsort(kind="stable"))

    def _errors_near(self, features: np.ndarray) -> np.ndarray:
        scaled = ((features - self.centre) / self.spread).astype(np.float32)
        return np.asarray(self.errors[self.index.search_quickly(scaled, self.k).positions])


@dataclass(frozen=True)
class ErrorForest:
    forest: Forest

    needs_predictions: ClassVar[bool] = False

    @classmethod
    def fitting(cls, train: Examples, rows_a_tree: int, seed: int) -> Fitting["ErrorForest"]:
        weight = train.weight / train.weight.mean() if np.ptp(train.weight) else None

        def grove(earlier_trees: int) -> RandomForestRegressor:
            seeds = np.random.RandomState(seed)
            seeds.randint(2**31 - 1, size=earlier_trees)  # so that the groves make one forest
            return RandomForestRegressor(
                n_estimators=_GROVE_TREES,
                min_samples_leaf=5,
                max_samples=min(len(train), rows_a_tree),
                random_state=seeds,
                n_jobs=threads.allowed(),
            ).fit(train.features, train.errors, weight)

        starts = range(0, _FOREST_TREES, _GROVE_TREES)
        return Fitting([partial(grove, at) for at in starts], lambda each: cls(Forest.of(*each)))

    def answer(self, features: np.ndarray, predictions: Any) -> Ranking:
        return Ranking(self.forest.predict(features).argsort(kind="stable"))


@dataclass(frozen=True)
class Average:
    needs_predictions: ClassVar[bool] = True

    def answer(self, features: np.ndarray, predictions: np.ndarray) -> Prediction:
        return Prediction(predictions.mean(axis=1))


@dataclass(frozen=True)
class Stack:
    """Predict with boosted trees on the features and the members' predictions."""

    model: Any
    single_best: SingleBest
    snaps: bool = False  # to the algorithm whose prediction is nearest

    needs_predictions: ClassVar[bool] = True

    @classmethod
    def fit(cls, train: Examples, single_best: SingleBest, task: Regression, seed: int) -> "Stack":
        inputs = single_best.inputs(train.features, train.predictions)
        residual = single_best.residual(train)
        parameters = _STACK | task.loss.of_residuals.lightgbm
        weight = train.weight / train.weight.mean()
        return cls(
            boosting.fit(inputs, residual, parameters, _STACK_ROUNDS, seed, weight=weight),
            single_best,
        )

    def answer(self, features: np.ndarray, predictions: np.ndarray) -> Ranking | Prediction:
        residual = boosting.predicted(self.model, self.single_best.inputs(features, predictions))
        value = predictions[:, self.single_best.best] + residual * self.single_best.scale
        if self.snaps:
            return Ranking(np.abs(predictions - value[:, None]).argsort(kind="stable"))
        return Prediction(value)


def fit_baselines(
    names: list[str],
    data: TrainingData,
    train: Examples,
    pool: PoolRows,
    single_best: SingleBest,
    settings: Settings,
    task: Any,
    better_boosted: str | None = None,
    outlook: Outlook | None = None,
) -> dict[str, Baseline]:
    """Fit these, by selector. Only refits can use the `pool`'s rows, which its models have seen."""
    seed, asked, ks, tuning = settings.seed, settings.evaluate, settings.select.k, data.tuning

    def as_pool_rows(rows: Examples) -> PoolRows:
        weight = rows.weight if settings.data.is_weighted else None
        return PoolRows(rows.features, rows.label, rows.fold, pool.blocks, seed, weight)

    def every_row() -> PoolRows:  # joined where they are needed, so that no row is sent twice
        return pool.joined(as_pool_rows(train))

    def refitted() -> Refitted:
        catboost = Recipe(CatBoost(asked.boosting_rounds), View.FEATURES)
        return Refitted(catboost.fit({}, every_row(), task, as_pool_rows(tuning)).model)

    # The longest fits first, which keeps executors evenly busy.
    makers: dict[str, Callable[[], Fitting[Any]]] = {
        "tuned_boosting": lambda: tuned_boosting(
            every_row(), as_pool_rows(tuning), task, asked.boosting_rounds, better_boosted, outlook
        ),
        "refitted_catboost": lambda: Fitting([refitted]),
        "stack": lambda: Fitting([partial(Stack.fit, train, single_best, task, seed)]),
        "error_forest": partial(ErrorForest.fitting, train, asked.forest_rows, seed),
        "raw_neighbours": lambda: Fitting([], lambda _: RawNeighbours.fit(train, tuning, ks)),
        "average": lambda: Fitting([], lambda _: Average()),
    }
    fittings = {name: make() for name, make in makers.items() if name in names}
    fits = [fit for each in fittings.values() for fit in each.fits]
    results = iter(data.parallel_map(lambda at: fits[at](), range(len(fits))))  # they share rows
    parts = {name: list(islice(results, len(each.fits))) for name, each in fittings.items()}
    baselines = {name: fittings[name].finish(parts.pop(name)) for name in dict.fromkeys(names)}
    if stack := baselines.pop("stack", None):
        baselines |= {"stack_snapped": replace(stack, snaps=True), "stack_free": stack}
    return baselines
