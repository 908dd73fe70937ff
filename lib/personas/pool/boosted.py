"""Fit the pool's two boosted members. They aim at the loss in different ways, to err apart."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from personas import gpu, threads
from personas.features.categories import Category
from personas.features.encoding import identities
from personas.pool import boosting
from personas.pool.problem import Learnt, Problem, Sample
from personas.pool.teaching import ask
from personas.tasks.losses import AbsoluteError, Pinball

MOST_ROUNDS = 3_000

_PATIENCE, _LEAST_GAIN = 100, 0.001  # in rounds, and as a share of the held loss or its fall
_SMALL, _MEDIUM = 5_000, 10_000  # rows
_ROUNDED_OFF = 0.3  # of the mean absolute residual: nearer to zero, the loss is squared
_OUTLIER = 100  # times a large residual: one such label must not set the scale for all
_TRIED_COLUMNS = 25  # at each split, however many there are
_HIGHEST_RATE = 0.4
_GPU_SHARE = 0.25  # of its free memory, since tasks may share it


@dataclass(frozen=True)
class CatBoostModel:
    """Hand CatBoost its categories as codes, from which it takes statistics of its own."""

    model: Any
    categories: dict[int, int]  # by position, the number of levels
    levels: tuple[Category, ...] = ()  # on a large table, these follow the features instead

    def predict(self, features: np.ndarray) -> np.ndarray:
        return ask(self.model, "predict", self.table(features))

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return ask(self.model, "predict_proba", self.table(features))

    def table(self, features: np.ndarray) -> Any:
        features = np.asfortranarray(features)  # it would lay out the columns itself, but slowly
        if not (self.categories or self.levels):
            return features
        codes = {at: identities(features[:, at], count) for at, count in self.categories.items()}
        codes |= {
            at: each.codes(features) for at, each in enumerate(self.levels, features.shape[1])
        }
        return pd.DataFrame(dict(enumerate(features.T)) | codes)

    def pool(self, rows: Sample) -> Any:
        """Return these rows in the form that CatBoost learns from."""
        from catboost import Pool

        table, count = self.table(rows.inputs), threads.allowed()
        coded = [*self.categories, *range(rows.inputs.shape[1], table.shape[1])]
        return Pool(table, rows.target, coded, weight=rows.weight, thread_count=count)


@dataclass(frozen=True)
class CatBoost:
    """Fit CatBoost.

    For a number it aims at the mean, which it learns far sooner than the median.
    """

    most_rounds: int = MOST_ROUNDS
    length_parameter: str = "iterations"

    def check(self, parameters: dict[str, Any]) -> None:
        from catboost import CatBoostClassifier

        CatBoostClassifier(**parameters)

    def learn(self, parameters: dict[str, Any], problem: Problem) -> Learnt:
        return gpu.on_lent_gpu("CatBoost", partial(self._learn, parameters, problem))

    def unfitted(self, parameters: dict[str, Any], problem: Problem, device: int | None) -> Any:
        """Return CatBoost's estimator, with the usual settings where `parameters` has none."""
        from catboost import CatBoostClassifier, CatBoostRegressor

        usual = _paced(self._usual(problem), problem)
        if device is not None:
            usual |= {"task_type": "GPU", "devices": str(device), "gpu_ram_part": _GPU_SHARE}
            usual.pop("rsm", None)  # a GPU tries every column
        kind = CatBoostClassifier if problem.classes else CatBoostRegressor
        return kind().set_params(**usual | parameters)

    def _learn(self, parameters: dict[str, Any], problem: Problem, device: int | None) -> Learnt:
        categories = {at: count for at, count in problem.categories.items() if count > 2}
        fitted = CatBoostModel(self.unfitted(parameters, problem, device), categories)
        if problem.held is None:
            fitted.model.fit(fitted.pool(problem.train))
            return Learnt(fitted)
        train, watched = fitted.pool(problem.train), fitted.pool(problem.held)
        fitted.model.fit(train, eval_set=watched, early_stopping_rounds=_PATIENCE)
        return Learnt(fitted, fitted.model.tree_count_)

    def _usual(self, problem: Problem) -> dict[str, Any]:
        usual = {
            "iterations": _rounds(self.most_rounds, problem),
            "depth": 6,
            "learning_rate": 0.05 if problem.rows < _SMALL else 0.08,
            "one_hot_max_size": 32,
            "random_seed": problem.seed,
            "thread_count": threads.allowed(),
            "verbose": False,
            "allow_writing_files": False,
        }
        if (columns := problem.train.inputs.shape[1]) > _TRIED_COLUMNS:
            usual |= {"rsm": _TRIED_COLUMNS / columns, "border_count": 128}
        if len(problem.categories) < columns / 2:  # else their combinations are worth their cost
            usual |= {"max_ctr_complexity": 1, "one_hot_max_size": 255}
        if problem.classes > 2:  # a round costs as much as one for each class
            rounds = _rounds(self.most_rounds // 3 + 1, problem)
            return usual | {"iterations": rounds, "learning_rate": 0.2}
        if problem.classes:  # a row says only one bit, so few rows support few splits
            return usual | ({"depth": 4, "learning_rate": 0.025} if problem.rows < _MEDIUM else {})
        aim = "RMSE" if isinstance(problem.loss, AbsoluteError) else problem.loss.catboost
        return usual | {"loss_function": aim, "eval_metric": problem.loss.catboost}


@dataclass(frozen=True)
class LightGBM:
    """Fit LightGBM, for the run's own loss."""

    most_rounds: int = MOST_ROUNDS
    length_parameter: str = "n_estimators"

    def check(self, parameters: dict[str, Any]) -> None:
        from lightgbm import LGBMModel

        if unknown := sorted(parameters.keys() - LGBMModel().get_params().keys()):
            raise ValueError(f"LightGBM's estimators have no parameter {unknown[0]!r}")

    def learn(self, parameters: dict[str, Any], problem: Problem) -> Learnt:
        import lightgbm

        settings = _paced(self.usual(problem), problem) | parameters
        rounds, train = settings.pop(self.length_parameter), problem.train
        rows = lightgbm.Dataset(train.inputs, train.target, weight=train.weight)
        aim = "custom" if callable(settings["objective"]) else settings["objective"]
        if problem.held is None:
            return Learnt(boosting.BoostedTrees(lightgbm.train(settings, rows, rounds), aim))
        watched = [rows.create_valid(*problem.held)]
        model = lightgbm.train(settings, rows, rounds, watched, callbacks=[Plateau(_PATIENCE)])
        return Learnt(boosting.BoostedTrees(model, aim), model.current_iteration())

    def usual(self, problem: Problem) -> dict[str, Any]:
        """Return LightGBM's settings for this problem."""
        is_deep = problem.rows >= _MEDIUM and not problem.classes
        usual = {
            **boosting.objective(problem.loss, problem.classes),
            **boosting.REPEATABLE,
            "n_estimators": _rounds(self.most_rounds, problem),
            "learning_rate": 0.1 if problem.classes > 2 else 0.05 if is_deep else 0.025,
            "num_leaves": int(np.clip(problem.rows // 200, 63, 127)) if is_deep else 31,
            "min_child_samples": int(np.clip(problem.rows // 100, 2, 20)),
            "colsample_bytree": 0.6,
            "subsample": 0.8,
            "subsample_freq": 1,
            "reg_lambda": 1,  # it keeps the steps of a rare class from overshooting
            "random_state": problem.seed,
            "num_threads": threads.allowed(),
        }
        if problem.directions:
            usual["monotone_constraints"] = problem.constraints(problem.train.inputs.shape[1])
        if problem.directions and isinstance(
            problem.loss, Pinball
        ):  # its own cannot be constrained
            own = partial(_reweighted, level=problem.loss.level)
            return usual | {"objective": own, "metric": "quantile", "feature_pre_filter": False}
        if not isinstance(problem.loss, AbsoluteError):
            return usual
        return usual | {
            "objective": _reweighted,
            "metric": "l1",
            "colsample_bytree": 0.8,
            "min_child_samples": min(usual["min_child_samples"], 5),  # no outlier can drag a leaf
            "feature_pre_filter": False,  # with an objective of ours, it refuses to be left none
        }


class Plateau:
    """Stop LightGBM once rounds hardly help, since each tree also slows every later prediction."""

    def __init__(self, patience: int) -> None:
        self.patience = patience
        self.losses: list[float] = []

    def __call__(self, state: Any) -> None:
        from lightgbm import EarlyStopException

        self.losses.append(state.evaluation_result_list[0][2])
        best = int(np.argmin(self.losses))
        earlier = min(self.losses[: -self.patience], default=np.inf)
        # Noise, or one outlier, can make up most of the loss.
        at_stake = min(abs(self.losses[best]), self.losses[0] - self.losses[best])
        is_flat = earlier - self.losses[best] <= _LEAST_GAIN * at_stake
        if is_flat or state.iteration == state.end_iteration - 1:
            raise EarlyStopException(state.begin_iteration + best, state.evaluation_result_list)


def _reweighted(
    predicted: np.ndarray, rows: Any, level: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope and curvature of the absolute error, as reweighted least squares.

    LightGBM's own objective splits on signs alone, and so takes far longer to settle.
    """
    residual, weight = predicted - rows.get_label(), rows.get_weight()
    size = np.abs(residual)
    usual = size.clip(max=_OUTLIER * np.quantile(size[:_SMALL], 0.95))
    near = max(_ROUNDED_OFF * np.average(usual, weights=weight), 1e-12)
    curvature = near / np.maximum(size, near) * (1 if weight is None else weight)
    if level != 0.5:  # for another quantile, one side counts more
        curvature *= np.where(residual > 0, 2 * (1 - level), 2 * level)
    return residual * curvature, curvature


def _rounds(most: int, problem: Problem) -> int:
    """Return the most rounds for this problem.

    Where a few rows can be learnt by heart, the held loss would never stop falling.
    """
    return math.ceil(min(most, 200 + 3 * problem.rows) * problem.effort)


def _paced(usual: dict[str, Any], problem: Problem) -> dict[str, Any]:
    """Take longer steps where there are fewer rounds to take them in."""
    rate = usual["learning_rate"] / math.sqrt(problem.effort)
    return usual | {"learning_rate": min(rate, _HIGHEST_RATE)}
