"""Search each regressor's grid by cross-validation, one Spark task a fit."""

import json
import logging
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from personas.config import Settings
from personas.errors import InputError
from personas.features.blocks import Blocks
from personas.pool import members
from personas.pool.algorithms import Candidate, Pool, PoolRows, figures
from personas.pool.regressors import RECIPES
from personas.spark.context import Context, Facts
from personas.spark.frames import collect, draw, matrix, raw_column, raw_frame
from personas.spark.samples import in_split
from personas.store import custom_models
from personas.store.shared import Shared
from personas.tasks.losses import Loss

log = logging.getLogger(__name__)

Task = Callable[[PoolRows], Any]

_PROBE_ROWS = 2_000


def resolved(settings: Settings) -> Facts:
    return {
        "pool": {
            name: settings.pool.grids.get(name, RECIPES[name].grid) for name in settings.built_in
        }
    }


def pool_rows(rows: DataFrame, blocks: Blocks, settings: Settings) -> PoolRows:
    folds, columns = settings.pool.folds, ("row_id", "unit", "label", "features")
    if not settings.fits_regressors:
        nothing = np.empty((0, blocks.width), np.float32)
        return PoolRows(nothing, np.empty(0), np.empty(0, int), blocks, settings.seed)
    chosen = in_split(rows, "pool").select(*columns)
    if settings.pool.cross_fit:
        train = in_split(rows, "train").select(*columns)
        chosen = draw(train, settings.split.pool_rows, F.col("row_id").cast("string"))
    table = collect(chosen).sort_by([("unit", "ascending"), ("row_id", "ascending")])
    # Equal rows and groups share a unit, and so a fold. `score` must find a train row's fold too.
    unit = table["unit"].to_numpy()
    fold = (unit if settings.pool.cross_fit else np.unique(unit, return_inverse=True)[1]) % folds
    if len(np.unique(fold)) < folds:
        raise InputError(
            f"the pool has {len(np.unique(unit))} groups or distinct rows, too few for {folds} "
            "folds; raise split.pool_share or lower pool.folds"
        )
    label = table["label"].to_numpy()
    return PoolRows(matrix(table["features"]), label, fold, blocks, settings.seed)


def perform(context: Context) -> Facts:
    spark = context.spark
    settings = context.settings
    inputs = context.inputs
    rows = context.table("rows")
    task = context.method.task
    folds = settings.pool.folds
    custom = custom_models.stored(context.run)
    given = members.fitted_elsewhere(settings, custom, inputs)
    learnt_from = context.scratch.share(pool_rows(rows, inputs.encoding.blocks, settings))
    grid = members.to_fit(settings, custom, inputs.encoding)
    best, scores, failures = _search(spark, learnt_from, grid, folds, task.loss)
    without = [None, *(range(folds) if settings.pool.cross_fit else ())]
    refits = [
        partial(PoolRows.fit, candidate=candidate, without_fold=fold)
        for candidate in best.values()
        for fold in without
    ]
    results = iter(on_executors(spark, learnt_from, refits))
    versions = {name: [next(results) for _ in without] for name in best}
    versions |= {name: [model] * len(without) for name, model in given.items()}

    train = in_split(rows, "train").select(
        "row_id", "label", "features", raw_column(rows).alias("raw")
    )
    probe = collect(draw(train, _PROBE_ROWS, F.col("row_id").cast("string")))
    features, raw = matrix(probe["features"]), raw_frame(probe)
    for name, models in list(versions.items()):
        outcome = next((model for model in models if isinstance(model, str)), None)
        if outcome is None and name in given and task.has_predictions:
            predict = partial(Pool({name: given[name]}).predict_one, name, features, raw)
            outcome = _attempt(lambda: figures(probe["label"].to_numpy(), predict(), task.loss))  # noqa: B023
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
        raise InputError(f"fewer than two regressors work ({causes})")
    pool, *fold_pools = (
        Pool(dict(zip(versions, models, strict=True)))
        for models in zip(*versions.values(), strict=True)
    )
    parameters = {name: best[name].parameters if name in best else {} for name in versions}
    mae, r2 = np.transpose([scores.get(name, (np.nan, np.nan)) for name in versions])
    times = pool.microseconds_a_row(features, raw)
    figured = {"r2": r2, "mae": mae, "microseconds": times.values()}
    summary = pd.DataFrame({"algorithm": pool.names, **figured})
    context.write_table(
        "regressors", summary.assign(parameters=list(map(json.dumps, parameters.values())))
    )
    context.write_part("pool_rows", learnt_from.get())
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
    spark: SparkSession, rows: Shared[PoolRows], grid: list[Candidate], folds: int, loss: Loss
) -> tuple[dict[str, Candidate], dict[str, tuple[float, float]], dict[str, str]]:
    """By regressor: its best grid point, that one's MAE and R², and any failure."""
    if grid:
        log.info(f"{len(grid)} grid points, {folds} folds each")
    trials = [
        partial(PoolRows.trial, candidate=point, fold=k, loss=loss)
        for point in grid
        for k in range(folds)
    ]
    outcomes = iter(on_executors(spark, rows, trials))
    best, failures = {}, {}
    scores: dict[str, tuple[float, float]] = {}
    for point in grid:
        name, results = point.algorithm, [next(outcomes) for _ in range(folds)]
        if errors := [result for result in results if isinstance(result, str)]:
            failures[name] = errors[0]
            continue
        mae, r2 = np.mean(results, axis=0)
        if name not in scores or mae < scores[name][0]:
            best[name], scores[name] = point, (mae, r2)
    return best, scores, failures


def on_executors(spark: SparkSession, rows: Shared[PoolRows], tasks: Sequence[Task]) -> list[Any]:
    """Each task's result, or the message of its failure."""

    def run(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for batch in batches:
            for number in batch["id"]:
                result = _attempt(partial(tasks[number], rows.get()))
                yield pd.DataFrame({"id": [number], "result": [cloudpickle.dumps(result)]})

    if not tasks:
        return []
    numbers = spark.range(len(tasks), numPartitions=len(tasks))
    results = numbers.mapInPandas(run, "id long, result binary").collect()
    return [pickle.loads(row.result) for row in sorted(results, key=lambda row: row.id)]


def _attempt(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:  # one bad regressor must not sink the others
        return " ".join(f"{type(error).__name__}: {error}".split())[:300]
