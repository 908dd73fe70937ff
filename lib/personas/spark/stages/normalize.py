"""Turn each row's errors into a performance vector, in native Spark expressions.

`riip_mpre` is the product that Tyrrell et al. (2020) define. They leave a zero error undefined;
here its RIIP is 1. The MPRE factor stops at 0 for an error beyond the label's range.
That factor means something only for absolute errors, and a performance table has a zero in every
row. So all other runs get `regret`: 1 for the best, and a half for the train rows' mean regret.
"""

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from personas.config import Settings
from personas.methods import method_for
from personas.spark.frames import algorithms, as_array, label_number
from personas.spark.training.context import Context, Facts
from personas.spark.training.samples import in_split


def resolved(settings: Settings) -> Facts:
    return {"normalize.formula": settings.normalize.formula or method_for(settings).task.formula}


def perform(context: Context) -> Facts:
    [formula], bounds = resolved(context.settings).values(), context.settings.normalize.label_bounds
    context.write_table("performance", normalize(context.table("errors"), formula, bounds))
    return {}


def normalize(
    errors: DataFrame, formula: str, label_bounds: tuple[float, float] | None
) -> DataFrame:
    names = algorithms(errors)
    # Spelt out for each algorithm, which Spark compiles. It would interpret a `transform`.
    each = [F.col("errors")[name] for name in names]
    if formula == "regret":
        means = in_split(errors, "train").agg(*map(F.avg, each)).collect()[0]
        # Single precision hides the order of the sum, which follows the partitioning.
        scale = float(np.array(means, np.float32).mean(dtype=float)) or 1.0
        vector = [scale / (scale + error) for error in each]
    else:
        errors = errors.withColumn("label", label_number(errors))
        bounds = label_bounds or label_range(errors)
        vector = [_performance(error, formula, *bounds) for error in each]
    rows = errors.withColumns({"every": as_array("errors", names), "least": F.least(*each)})
    return rows.select("row_id", "split", F.array(*vector).alias("performance"))


def label_range(errors: DataFrame) -> tuple[float, float]:
    low, high = in_split(errors, "train").agg(F.min("label"), F.max("label")).collect()[0]
    return low, high


def _performance(error: Column, formula: str, low: float, high: float) -> Column:
    if formula == "rank":  # 1 for the best and 0 for the worst; ties share the mean of their places
        worse = F.size(F.filter("every", lambda other: other > error))
        tied = F.size(F.filter("every", lambda other: other == error)) - 1
        return (worse + tied / 2) / (F.size("every") - 1)
    largest_possible = F.greatest(high - F.col("label"), F.col("label") - low)
    headroom = F.when(error < largest_possible, 1 - error / largest_possible).otherwise(0.0)
    riip, exact = F.col("least") / error, F.when(error == 0, 1.0)
    products = {"riip": exact.otherwise(riip), "riip_mpre": exact.otherwise(headroom * riip)}
    return error if formula == "error" else products[formula]
