"""Delta tables: a run's own, and the ones that `select` writes."""

import re

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from personas.storage import files

_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")


def is_table(location: str) -> bool:
    return files.exists(f"{location}/_delta_log")


def read(spark: SparkSession, location: str) -> DataFrame:
    return spark.read.format("delta").load(location)


def from_pandas(spark: SparkSession, frame: pd.DataFrame) -> DataFrame:
    """A small table of text and numbers, in which NaN means null."""
    return spark.createDataFrame(pa.Table.from_pandas(frame, preserve_index=False)).coalesce(1)


def write(frame: DataFrame, location: str) -> DataFrame:
    """Replace a table in one commit, and return it as stored."""
    writer = frame.write.format("delta").mode("overwrite").option("overwriteSchema", True)
    if any(map(_NEEDS_MAPPING.search, frame.columns)):
        writer = writer.option("delta.columnMapping.mode", "name")
    writer.save(location)
    return read(frame.sparkSession, location)
