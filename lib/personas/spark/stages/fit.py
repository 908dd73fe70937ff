"""Search each algorithm's grid by cross-validation, one Spark task a fit."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from personas.config import Settings
from personas.errors import InputError
from personas.pool import members
from personas.pool.algorithms import Candidate, Figures, Pool, worth_another_fold
from personas.pool.labelled import PoolRows
from personas.spark.frames import (
    label_number,
    matrix,
    raw_column,
    raw_frame,
    weight_column,
)
from personas.spark.ingest.splits import HASH_BLOCKS, fold_of
from personas.spark.parallel import on_executors
from personas.spark.training.context import Context, Facts
from personas.spark.training.samples import in_split
from personas.store import custom_models
from personas.tasks.task import Task

log = logging.getLogger(__name__)

_PROBE_ROWS = 2_000
_SEARCH_ROWS = 6_000  # of a cross-fitted pool, whose refits are its larger cost
_ENOUGH_JUDGED_ROWS = 10_000  # what these cannot tell apart is not worth another fold


def resolved(settings: Settings) -> Facts:
    grids: Any = settings.pool.grids
    return {
        "pool": {
            name: grids.get(name, each.grid) for name, each in members.built_in(settings).items()
        }
    }


def drawn_rows(context: Context, split: str, most: int) -> tuple[PoolRows, pd.DataFrame]:
    """Return some rows of a split in random order, and the columns that the user's models read."""
    rows, settings = in_split(context.table("rows"), split), context.settings
    columns = {
        "label": label_number(rows),
        "weight": weight_column(rows),
        "fold": fold_of(settings.pool.folds),
        "raw": raw_column(rows),
    }
    chosen = rows.select(
        "row_id", "features", "block", *(c.alias(name) for name, c in columns.items())
    )
    table = context.sample(split, chosen, most)
    label, weight, fold, block = (
        table[name].to_numpy() for name in ("label", "weight", "fold", "block")
    )
    weight = weight if settings.data.weight else None
    period = block if block.min() >= HASH_BLOCKS else None
    blocks = context.inputs.encoding.blocks
    drawn = PoolRows(matrix(table["features"]), label, fold, blocks, settings.seed, weight, period)
    return drawn, raw_frame(table)


def pool_rows(context: Context) -> PoolRows:
    settings, blocks = context.settings, context.inputs.encoding.blocks
    if not settings.fits_regressors:
        nothing = np.empty((0, blocks.width), np.float32)
        return PoolRows(nothing, np.empty(0), np.empty(0, int), blocks, settings.seed)
    own, folds = "train" if settings.pool.cross_fit else "pool", settings.pool.folds
    drawn, _ = drawn_rows(context, own, settings.split.pool_rows)
    if len(np.unique(drawn.fold)) < folds:
        raise InputError(
            f"the pool has too few groups, periods or distinct rows for {folds} folds; "
            "raise split.pool_share or lower pool.folds"
        )
    return drawn


def perform(context: Context) -> Facts:
    settings, inputs, task = context.settings, context.inputs, context.method.task
    custom = custom_models.stored(context.run)
    given = members.fitted_elsewhere(settings, custom, inputs)
    learnt_from = pool_rows(context)
    grid = members.to_fit(settings, custom, inputs.encoding)
    best, scores, failures = _search(context, learnt_from, grid)
    without = [None, *(range(settings.pool.folds) if settings.pool.cross_fit else ())]
    refits = list(product(best.values(), without))
    results = iter(attempts(context, partial(_refit, learnt_from, task), refits))
    versions = {name: [next(results) for _ in without] for name in best}
    versions |= {name: [model] * len(without) for name, model in given.items()}

    probe, raw = drawn_rows(context, "train", _PROBE_ROWS)

    def figures_of_given(name: str) -> Figures:
        return Figures.of(probe, Pool(given).predict_one(name, probe.features, raw), task)

    for name, models in list(versions.items()):
        outcome = next((model for model in models if isinstance(model, str)), None)
        if outcome is None and name in given and task.has_predictions:
            outcome = _attempt(figures_of_given, name)
        if isinstance(outcome, str):
            failures[name] = outcome
            del versions[name]
        elif outcome:
            scores[name] = outcome

    for name, cause in failures.items():
        fate = "is tuned without a grid point" if name in versions else "is left out"
        log.warning(f"{name} {fate}, because it failed: {cause}")
    if len(versions) < 2:
        causes = "; ".join(f"{name}: {cause}" for name, cause in failures.items())
        raise InputError(f"fewer than two algorithms work ({causes or 'only one is given'})")
    pool, *fold_pools = (
        Pool(dict(zip(versions, models, strict=True)))
        for models in zip(*versions.values(), strict=True)
    )
    parameters = {name: best[name].parameters if name in best else {} for name in versions}
    times = pool.microseconds_a_row(probe.features, raw)
    summary = pd.DataFrame([scores.get(name, Figures(np.nan)) for name in versions]).assign(
        algorithm=pool.names,
        microseconds=list(times.values()),
        parameters=list(map(json.dumps, parameters.values())),
    )
    context.write_table(
        "regressors", summary[["algorithm", "loss", "r2", "mae", "microseconds", "parameters"]]
    )
    context.write_part("pool_rows", learnt_from)
    context.write_part("pool", pool)
    context.write_part("fold_pools", fold_pools)
    left_out = {name: cause for name, cause in failures.items() if name not in versions}
    return {
        "regressors": len(versions),
        "parameters": parameters,
        "microseconds": times,
        "left_out": left_out,
    }


def _search(
    context: Context, rows: PoolRows, grid: list[Candidate]
) -> tuple[dict[str, Candidate], dict[str, Figures], dict[str, str]]:
    """Return each algorithm's best grid point, that one's figures, and any failure."""
    settings, task = context.settings.pool, context.method.task
    searched = rows[: _SEARCH_ROWS if settings.cross_fit else None]
    splits = searched.trials(settings.folds, _ENOUGH_JUDGED_ROWS)
    if grid:
        log.info(f"{len(grid)} grid points, judged on {len(splits)} of the folds")
    results: dict[int, list[Figures]] = {at: [] for at in range(len(grid))}
    failures = {}
    for k, (taught, held) in enumerate(splits):
        if k:
            losses = {at: float(np.mean(own, axis=0)[0]) for at, own in results.items()}
            results = {at: results[at] for at in worth_another_fold(grid, losses)}
        trial = partial(Candidate.trial, rows=searched[taught], held=searched[held], task=task)
        outcomes = attempts(context, trial, [grid[at] for at in results])
        for at, outcome in zip(list(results), outcomes, strict=True):
            if isinstance(outcome, str):
                failures[grid[at].algorithm] = outcome
                del results[at]
            else:
                results[at].append(outcome)
    best: dict[str, Candidate] = {}
    scores: dict[str, Figures] = {}
    for at, own in results.items():
        name, figures = grid[at].algorithm, Figures(*np.mean(own, axis=0).tolist())
        if name not in scores or figures.loss < scores[name].loss:
            best[name], scores[name] = (
                replace(grid[at], shift=figures.shift, floor=figures.floor),
                figures,
            )
    return best, scores, failures


def _refit(rows: PoolRows, task: Task, part: tuple[Candidate, int | None]) -> Any:
    point, without_fold = part
    return point.fit(rows[rows.fold != without_fold], task)


def attempts(context: Context, fit: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    """Return the fit's result for each part, or the message of its failure."""
    work = partial(_attempt, fit)  # an estimator may change the rows that it is given
    return on_executors(context.spark, context.scratch, work, parts, is_isolated=True)


def _attempt(fit: Callable[[Any], Any], part: Any) -> Any:
    try:
        return fit(part)
    except Exception as error:  # one bad algorithm must not sink the others
        return " ".join(f"{type(error).__name__}: {error}".split())[:300]
