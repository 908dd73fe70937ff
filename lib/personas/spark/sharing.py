"""Prove that the driver, Spark and the executors' Python all see one folder."""

import uuid
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import SparkSession

from personas.errors import SetupError
from personas.filesystem import files
from personas.filesystem.locations import for_spark_reader, is_on_disk
from personas.spark import writing
from personas.spark.session import is_one_machine
from personas.spark.udfs import map_arrow


def prove(spark: SparkSession, folder: str) -> None:
    if is_on_disk(folder) and is_one_machine(spark):
        return
    own = f"{folder}/_probe-{uuid.uuid4().hex}"

    def look(lines: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from (batch for batch in lines if files.exists(f"{own}/written"))

    files.write(f"{own}/written", b"by the driver")
    try:
        lines = spark.read.text(for_spark_reader(f"{own}/written"))
        cause = None if map_arrow(lines, look, lines.schema).collect() else "its Python cannot"
    except writing.SPARK_ERRORS as error:
        cause = writing.cause_of(error)
    finally:
        files.remove(own)
    if cause:
        raise SetupError(
            f"an executor must read what the driver writes in {folder}; use storage that they "
            f"share, such as S3, HDFS or a Databricks volume ({cause})"
        )
