"""Fit LightGBM and CatBoost on all rows of a large table.

Every tree is paid for again whenever a row is scored or served. So the larger the table, the fewer
the trees, and the more each of them does. Where the rows come in several shares, the rounds are
divided among them, and boosting goes on from one share to the next.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from personas import gpu
from personas.features.categories import with_levels
from personas.pool import boosting
from personas.pool.boosted import CatBoost, CatBoostModel, LightGBM, Plateau
from personas.pool.generated.features import OnGeneratedFeatures
from personas.pool.large.screening import LEVEL_SPLITS, WIDTHS
from personas.pool.large.stream import RowStream
from personas.pool.problem import Learnt, Problem, Sample
from personas.tasks.losses import AbsoluteError

_ROWS_A_LEAF, _FEWEST_LEAVES, _MOST_LEAVES = 2_000, 63, 1_023
_MOST_LEVELS = 2**14  # LightGBM keeps a histogram of them for every leaf
_TRIED_COLUMNS = 30
_PATIENCE = 40


def lightgbm_rounds(rows: float, classes: int, effort: float) -> int:
    """Return the most rounds for so many rows."""
    rounds = np.clip(5e5 / math.sqrt(rows), 300, 1_200)
    return boosting.rounds_for(rounds * effort, classes)


def catboost_rounds(rows: float, classes: int, effort: float) -> int:
    """Return the most rounds for so many rows. Its shallow trees gain less from a larger table."""
    rounds = np.clip(1.2e8 / rows, 60, 1_500)
    return boosting.rounds_for(rounds * effort, classes)


def learn_lightgbm(parameters: dict[str, Any], problem: Problem, stream: RowStream) -> Learnt:
    import lightgbm

    settings = _lightgbm_settings(problem, stream) | parameters
    rounds = settings.pop(LightGBM.length_parameter)
    misleading = {each.positions for each in stream.misleading}
    # Splits on a thin pair would double the time and gain nothing.
    categories = tuple(
        replace(each, keys=each.keys[:_MOST_LEVELS])
        for each in stream.categories
        if each.positions not in misleading and not (each.is_pair and each.is_thin(stream.rows))
    )
    generated = stream.generated
    width = problem.train.inputs.shape[1] + len(generated or ())
    coded = width + np.arange(len(categories))
    if problem.directions:
        settings["monotone_constraints"] = problem.constraints(width + len(coded))

    def dataset(rows: Sample, like: Any = None) -> Any:
        inputs = with_levels(
            generated.added_to(rows.inputs) if generated else rows.inputs, categories
        )
        return lightgbm.Dataset(
            inputs, rows.target, like, rows.weight, categorical_feature=coded.tolist()
        )

    model = None
    for share, own_rounds in _shares(stream, rounds):
        rows = dataset(share)
        watched = [dataset(problem.held, rows)] if problem.held else None
        stop: Any = [Plateau(_PATIENCE)] if watched else None
        model = lightgbm.train(
            settings, rows, own_rounds, watched, init_model=model, callbacks=stop
        )
    assert model
    aim = "custom" if callable(settings["objective"]) else settings["objective"]
    length = model.current_iteration() if problem.held else None
    trees = boosting.BoostedTrees(model, aim, categories)
    return Learnt(OnGeneratedFeatures(generated, trees) if generated else trees, length)


def _lightgbm_settings(problem: Problem, stream: RowStream) -> dict[str, Any]:
    rounds = lightgbm_rounds(stream.rows, problem.classes, problem.effort)
    leaves = stream.rows // _ROWS_A_LEAF
    columns = problem.train.inputs.shape[1]
    # Screening leaves so few columns only where the label all but follows from them together.
    needs_all = stream.columns is not None and columns < WIDTHS[0]
    # The absolute error's reweighted steps are about half as long as the others.
    distance = 150 if isinstance(problem.loss, AbsoluteError) else 50
    return LightGBM().usual(problem) | {
        "n_estimators": rounds,
        "learning_rate": min(distance / rounds, 0.5),
        "num_leaves": int(np.clip(leaves, _FEWEST_LEAVES, _MOST_LEAVES)),
        "min_child_samples": 20,
        "max_bin": 1_023 if columns <= _TRIED_COLUMNS else 255,
        "colsample_bytree": 1 if needs_all else float(np.clip(_TRIED_COLUMNS / columns, 0.3, 0.7)),
        **LEVEL_SPLITS,
        "subsample": 1,
    }


def learn_catboost(parameters: dict[str, Any], problem: Problem, stream: RowStream) -> Learnt:
    fit = partial(_catboost, parameters, problem, stream)
    # On a GPU, CatBoost cannot go on from an earlier model.
    return fit(None) if stream.share_count > 1 else gpu.on_lent_gpu("CatBoost", fit)


def _catboost(
    parameters: dict[str, Any], problem: Problem, stream: RowStream, device: int | None
) -> Learnt:
    rounds = catboost_rounds(stream.rows, problem.classes, problem.effort)
    usual: dict[str, Any] = {
        "iterations": rounds,
        "learning_rate": float(np.clip(80 / rounds, 0.08, 0.5)),
        "depth": 6 if problem.classes > 2 else 8,
        "max_ctr_complexity": 1,
        "one_hot_max_size": 32,
        **({"classes_count": problem.classes} if problem.classes > 2 else {}),
    }
    fitted, learner = None, CatBoost()
    for share, own_rounds in _shares(stream, (usual | parameters)["iterations"]):
        own = usual | parameters | {"iterations": own_rounds}
        earlier = fitted and fitted.model
        fitted = CatBoostModel(learner.unfitted(own, problem, device), {}, stream.categories)
        stopping = {}
        if problem.held:
            stopping = {"eval_set": fitted.pool(problem.held), "early_stopping_rounds": _PATIENCE}
        fitted.model.fit(fitted.pool(share), init_model=earlier, **stopping)
    assert fitted
    return Learnt(fitted, fitted.model.tree_count_ if problem.held else None)


def _shares(stream: RowStream, rounds: int) -> Iterator[tuple[Sample, int]]:
    """Yield each share with its part of the rounds."""
    return ((share, math.ceil(rounds / stream.share_count)) for share in stream.shares())
