"""Read rows of the `errors` table as in-memory examples, on the driver or in a UDF."""

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from personas.spark.frames import algorithms, as_array, collect, draw, matrix, uniform
from personas.spark.splits import HASH_BLOCKS
from personas.tasks.examples import FOLDS, Examples, Validation, with_stand_ins

_MOST_CELLS = 50_000_000
_VALIDATION_ROWS = 40_000


def in_split(frame: DataFrame, split: str) -> DataFrame:
    return frame.where(F.col("split") == split)


def example_columns(errors: DataFrame, *others: Column | str) -> DataFrame:
    """A period stays in one fold, as a group does."""
    return errors.select(
        "row_id",
        "features",
        as_array("predictions", algorithms(errors)).alias("predictions"),
        as_array("errors", algorithms(errors)).alias("errors"),
        "label",
        F.when(F.col("block") >= HASH_BLOCKS, F.col("block") % FOLDS)
        .otherwise(F.floor(uniform("unit", salt="fold") * FOLDS))
        .alias("fold"),
        "block",
        *others,
    )


def to_examples(table: pa.Table | pa.RecordBatch) -> Examples:
    table = pa.table(table)
    return Examples(
        matrix(table["features"]),
        with_stand_ins(matrix(table["predictions"])),
        table["label"].to_numpy(),
        table["fold"].to_numpy(),
        matrix(table["errors"]),
        table["block"].to_numpy(),
    )


def sample(frame: DataFrame, rows: int, width: int) -> pa.Table:
    """At most `rows` rows, and fewer of a very wide table, in an order set by their ids."""
    return collect(draw(frame, min(rows, _MOST_CELLS // width), F.col("row_id").cast("string")))


def examples_in(errors: DataFrame, split: str, rows: int, width: int) -> Examples:
    return to_examples(sample(example_columns(in_split(errors, split)), rows, width))


def validation_rows(errors: DataFrame, width: int) -> Validation:
    held = example_columns(in_split(errors, "validation"), "unit")
    table = sample(held, _VALIDATION_ROWS, width)
    # Alternate units, so that a group stays whole and neither half can be empty.
    _, unit = np.unique(table["unit"].to_numpy(), return_inverse=True)
    calibrates = (unit if unit.any() else np.arange(len(unit))) % 2 == 1
    return Validation(to_examples(table), calibrates)


def mean_errors(errors: DataFrame) -> np.ndarray:
    """Each regressor's MAE over all train rows."""
    means = (F.avg(F.col("errors")[name]) for name in algorithms(errors))
    # Single precision hides the order of the sum, which follows the partitioning.
    return np.array(in_split(errors, "train").agg(*means).collect()[0], np.float32).astype(float)
