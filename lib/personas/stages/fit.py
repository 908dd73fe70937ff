"""Stage 2: search each regressor's grid by cross-validation, one Spark task a fit."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from personas.config import PoolSettings
from personas.errors import InputError
from personas.method.pool import Candidate, Pool, PoolRows, candidates
from personas.stages.frames import collect, matrix
from personas.storage.shared import Shared

log = logging.getLogger(__name__)

Task = Callable[[PoolRows], Any]


@dataclass(frozen=True)
class Search:
    """A regressor's best grid point, and its cross-validated figures on the pool rows."""

    candidate: Candidate
    mae: float
    r2: float


def pool_rows(rows: DataFrame, level_counts: list[int], folds: int, seed: int) -> PoolRows:
    in_pool = rows.where(F.col("split") == "pool").select("row_id", "unit", "label", "features")
    table = collect(in_pool).sort_by([("unit", "ascending"), ("row_id", "ascending")])
    # Equal rows and groups share a unit, and so a fold.
    _, unit = np.unique(table["unit"].to_numpy(), return_inverse=True)
    if unit.max() + 1 < folds:
        raise InputError(
            f"the pool has {unit.max() + 1} groups or distinct rows, too few for {folds} folds; "
            "raise split.pool_share or lower pool.folds"
        )
    label = table["label"].to_numpy()
    return PoolRows(matrix(table["features"]), label, unit % folds, level_counts, seed)


def fit(
    spark: SparkSession, rows: Shared[PoolRows], settings: PoolSettings
) -> tuple[Pool, list[Search]]:
    grid = candidates(settings.algorithms, settings.grids)
    log.info(f"{len(grid)} grid points, {settings.folds} folds each")
    trials = [
        partial(PoolRows.trial, candidate=candidate, fold=fold)
        for candidate in grid
        for fold in range(settings.folds)
    ]
    outcomes = _on_executors(spark, rows, trials)

    best: dict[str, Search] = {}
    failures: dict[str, str] = {}
    for position, candidate in enumerate(grid):
        scores = outcomes[position * settings.folds : (position + 1) * settings.folds]
        name = candidate.algorithm
        if errors := [score for score in scores if isinstance(score, str)]:
            failures[name] = errors[0]
        elif (search := Search(candidate, *np.mean(scores, axis=0))).mae < (
            best[name].mae if name in best else np.inf
        ):
            best[name] = search

    refits = [partial(PoolRows.fit, candidate=search.candidate) for search in best.values()]
    fitted = dict(zip(best, _on_executors(spark, rows, refits), strict=True))
    failures |= {name: model for name, model in fitted.items() if isinstance(model, str)}
    models = {name: model for name, model in fitted.items() if not isinstance(model, str)}
    for name, cause in failures.items():
        outcome = "is tuned without a grid point" if name in models else "is left out"
        log.warning(f"{name} {outcome}, because it failed: {cause}")
    if len(models) < 2:
        raise InputError("fewer than two regressors could be fitted; mend the failures above")
    return Pool(models), [best[name] for name in models]


def _on_executors(spark: SparkSession, rows: Shared[PoolRows], tasks: Sequence[Task]) -> list[Any]:
    """Each task's result, or the message of its failure."""

    def run(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for batch in batches:
            for number in batch["id"]:
                loaded = rows.get()
                try:
                    result = tasks[number](loaded)
                except Exception as error:  # one bad regressor must not sink the others
                    result = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                yield pd.DataFrame({"id": [number], "result": [pickle.dumps(result)]})

    numbers = spark.range(len(tasks), numPartitions=max(len(tasks), 1))
    results = numbers.mapInPandas(run, "id long, result binary").collect()
    return [pickle.loads(row.result) for row in sorted(results, key=lambda row: row.id)]
