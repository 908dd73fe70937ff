"""Every regressor's prediction and error on every row that it has not seen.

In a performance table the predictions are the costs and the label is the row's best, so that an
error is a regret.
"""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from personas.features.packing import bytes_column
from personas.pool.algorithms import Pool
from personas.spark.context import Context, Facts
from personas.spark.frames import algorithms, matrix, raw_column
from personas.spark.samples import in_split
from personas.store.shared import Shared
from personas.tasks.task import Task

log = logging.getLogger(__name__)

_SUSPECT_SHARE_OF_NEXT = 0.5
_SUSPECT_SHARE_OF_SPREAD = 1e-3


def perform(context: Context) -> Facts:
    pool, task = context.run.part("pool"), context.method.task
    scored = score(context.table("rows"), pool, context.run.part("fold_pools"), task)
    errors = context.write_table("errors", scored)
    expected = sum(map(context.rows_in, ("train", "validation", "test")))
    if not (given := pool.get().fitted_elsewhere):
        return {"rows": expected}
    facts = _review(errors, given, task)
    if lost := expected - facts["rows"]:
        log.warning(f"Left out {lost:,} rows for which no model has a prediction")
    return facts | {"rows_without_predictions": lost}


def score(
    rows: DataFrame, pool: Shared[Pool], fold_pools: Shared[list[Pool]], task: Task
) -> DataFrame:
    """The features ride along, packed, which spares every later stage the widest table."""
    names, folds = pool.get().names, len(fold_pools.get())
    slots = [f"p{position}" for position in range(len(names))]

    def predict(
        batches: Iterator[tuple[pd.Series, pd.DataFrame, pd.Series]],
    ) -> Iterator[pd.DataFrame]:
        pools = [*fold_pools.get(), pool.get()]
        for features, raw, fold in batches:
            values, predicted = matrix(features), np.empty((len(fold), len(slots)))
            for position in fold.unique():
                chosen = (fold == position).to_numpy()
                predicted[chosen] = pools[position].predict(values[chosen], raw[chosen])
            packed = bytes_column(values).to_pandas()
            yield pd.DataFrame(predicted, columns=slots).assign(features=packed)

    fields = [*(f"{slot} double" for slot in slots), "features binary"]
    udf = F.pandas_udf(predict, ", ".join(fields))  # type: ignore[call-overload]
    is_learnt = (F.col("split") == "train") & F.lit(folds > 0)
    fold = F.when(is_learnt, F.pmod("unit", F.lit(max(folds, 1)))).otherwise(folds)
    unseen = rows.where(F.col("split") != "pool")
    udf = udf.asNondeterministic()  # or the filter below would run every regressor a second time
    scored = unseen.withColumn("answer", udf("features", raw_column(rows), fold))
    predictions = [F.col("answer")[slot] for slot in slots]
    gaps = [task.loss(F.col("label"), prediction, F) for prediction in predictions]

    # A missing answer is as bad as the row's worst, and a missing run as the table's worst.
    worst = F.greatest(*gaps)
    if not task.has_predictions:
        worst = F.greatest(
            worst, F.lit(in_split(scored, "train").agg(F.max(worst)).collect()[0][0] or 1.0)
        )

    def by_algorithm(columns: list[Column]) -> Column:
        return F.struct(*(column.alias(name) for column, name in zip(columns, names, strict=True)))

    return scored.where(worst.isNotNull()).select(
        "row_id",
        "split",
        "label",
        by_algorithm(predictions).alias("predictions"),
        by_algorithm([F.coalesce(gap, worst) for gap in gaps]).alias("errors"),
        F.col("answer.features"),
        "unit",
        "block",
    )


def _review(errors: DataFrame, given: list[str], task: Task) -> dict[str, Any]:
    """Count the gaps in what the user brought, and warn of predictions that look too good."""
    names, costs = algorithms(errors), not task.has_predictions
    missed = [task.loss(F.col("label"), F.col("predictions")[name], F) for name in names]
    rows, spread_of_label, *figures = errors.agg(
        F.count("*"), F.stddev("label"), *map(F.count, missed), *map(F.avg, missed)
    ).collect()[0]
    missing = {name: rows - n for name, n in zip(names, figures, strict=False) if n < rows}
    for name, count in missing.items():
        log.warning(f"{name} has no {'result' if costs else 'prediction'} for {count:,} rows")

    mae = pd.Series(figures[len(names) :], names, float)
    suspects = [
        name
        for name in ([] if costs else given)
        if mae[name] <= _SUSPECT_SHARE_OF_SPREAD * spread_of_label
        or mae[name] < _SUSPECT_SHARE_OF_NEXT * mae.drop(name).min()
    ]
    if given and not costs:
        log.info("Your predictions must be out of sample: no model may have seen these rows")
    for name in suspects:
        log.warning(
            f"{name} looks too good to be out of sample: its MAE is {mae[name]:.4g}, and the best "
            f"of the others' is {mae.drop(name).min():.4g}. If it has seen these rows, leave it out"
        )
    return {"rows": rows, "missing": missing, "too_good": suspects}
