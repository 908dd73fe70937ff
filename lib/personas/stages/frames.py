"""Small helpers for moving between Spark columns and NumPy arrays."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

_MANTISSA = 2**53


def uniform(*keys: Column | str, salt: str) -> Column:
    """A draw in [0, 1) that depends only on the keys, and so not on the partitioning."""
    return F.pmod(F.xxhash64(F.lit(salt), *keys), F.lit(_MANTISSA)) / _MANTISSA


def draw(frame: DataFrame, rows: int, *keys: Column | str) -> DataFrame:
    """At most `rows` rows, picked and ordered by a hash of the keys."""
    # As a column, or Spark would hash both rows again in every comparison.
    ticketed = frame.withColumn("ticket", F.xxhash64(*keys))
    return ticketed.orderBy("ticket").limit(rows).drop("ticket")


def collect(frame: DataFrame) -> pa.Table:
    """Only for frames of a bounded size."""
    return frame.toArrow()


def matrix(column: pa.ChunkedArray | pd.Series) -> np.ndarray:
    """A column of equally long arrays, one row each."""
    if isinstance(column, pd.Series):
        return np.stack(column.to_numpy())
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)


def array_column(values: np.ndarray) -> pa.Array:
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(offsets, values.ravel())


def bytes_column(values: np.ndarray) -> pa.Array:
    """Each row as bytes, which Spark shuffles and joins far faster than arrays."""
    return pa.array([row.tobytes() for row in values], pa.binary())


def algorithms(errors: DataFrame) -> list[str]:
    return errors.select("errors.*").columns


def as_array(struct: str, names: list[str]) -> Column:
    return F.array(*(F.col(struct)[name] for name in names))


def spread(frame: DataFrame) -> DataFrame:
    """Share rows out evenly before costly work: one file would otherwise mean one task."""
    return frame.repartition(parallelism(frame))


def parallelism(frame: DataFrame) -> int:
    partitions = frame.sparkSession.conf.get("spark.sql.shuffle.partitions")
    return int(partitions) if partitions and partitions.isdigit() else 200
