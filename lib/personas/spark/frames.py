"""Convert between Spark's DataFrames and what the rest of the product reads and writes."""

import json

import pandas as pd
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas.engine import Opened
from personas.ingest.column_kinds import check_width
from personas.spark.table import SparkTable

_SPARK_TYPES = {"b": T.BooleanType(), "i": T.LongType(), "f": T.DoubleType()}


def opened(frame: DataFrame) -> Opened:
    check_width(len(frame.columns))
    rows = frame.toDF(*(f"c{position}" for position in range(len(frame.columns))))
    cells = (for_arrow(F.col(each.name), each.dataType).alias(each.name) for each in rows.schema)
    return Opened(SparkTable(rows.select(*cells)), frame.columns)


def for_arrow(cell: Column, kind: T.DataType) -> Column:
    """Turn a vector of Spark ML into an array, which Arrow can carry."""
    if type(kind).__name__ != "VectorUDT":
        return cell
    from pyspark.ml.functions import vector_to_array

    return F.when(cell.isNotNull(), vector_to_array(cell))  # which refuses null


def without_zone(seconds: Column) -> Column:
    """Turn seconds since 1970 into a time that compares and prints alike in every session."""
    return F.expr("TIMESTAMP_NTZ '1970-01-01'") + F.make_dt_interval(secs=seconds)


def from_pandas(spark: SparkSession, frame: pd.DataFrame) -> DataFrame:
    """Convert a small table through JSON, so that Spark starts no Python worker for it."""
    types = (_spark_type(column) for _, column in frame.items())
    schema = T.StructType(list(map(T.StructField, frame.columns, types)))
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    text = F.lit(json.dumps(records, default=lambda number: number.item()))
    return spark.range(1, numPartitions=1).select(F.inline(F.from_json(text, T.ArrayType(schema))))


def _spark_type(column: pd.Series) -> T.DataType:
    if len(column) and isinstance(column.iloc[0], dict):
        return T.MapType(T.StringType(), T.DoubleType())
    return _SPARK_TYPES.get(column.dtype.kind, T.StringType())
