"""Read and write Delta tables, each at a path or under a catalog name."""

import random
import re
import time
import uuid
from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas.engine import BATCH, delta
from personas.filesystem import catalog
from personas.filesystem.locations import for_spark
from personas.spark import column_types, session, writing
from personas.spark.table import arrow_schema

_ATTEMPTS = 20
_LOST_A_RACE = re.compile(
    r"DELTA_(CONCURRENT|(PROTOCOL|METADATA)_CHANGED|PATH_EXISTS)|ALREADY_EXISTS|NON_EMPTY_LOCATION"
)
_LITERAL = {"spark.sql.variable.substitute": "false"}
# A session may ask to overwrite only the partitions that get rows, which would keep stale ones.
_STATIC = {"partitionOverwriteMode": "static"}
# Later stages map a run's tables with one task for each file.
_UNMERGED = {"optimizeWrite": "false"}


def read(spark: SparkSession, location: str, version: int | None = None) -> DataFrame:
    reader = spark.read if version is None else spark.read.option("versionAsOf", version)
    if not catalog.is_name(location):
        return reader.format("delta").load(for_spark(location))
    table = reader.table(location)
    table.schema  # noqa: B018, Spark Connect analyses a plan only on demand
    return table


def write(
    frame: DataFrame, location: str, batch: str | None = None, partition: str | None = None
) -> None:
    """Replace a table, or one batch of it, in one commit."""
    if batch is not None:
        frame = frame.withColumn(BATCH, F.lit(batch))
    with writing.of(frame, location):
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                _commit(frame, location, batch, partition)
                break
            except writing.SPARK_ERRORS as error:
                if not (attempts_left and _LOST_A_RACE.search(str(error))):
                    raise
                time.sleep(random.random())


def merge(frame: DataFrame, location: str, keys: Sequence[str]) -> None:
    """Replace the rows that have these keys and add the others, in one commit."""
    if not _exists(frame.sparkSession, location):
        write(frame, location)
        return
    stored = read(frame.sparkSession, location).columns
    if added := ", ".join(f"{name} {kind}" for name, kind in frame.dtypes if name not in stored):
        _execute(frame.sparkSession, "ALTER TABLE", location, f"ADD COLUMNS ({added})")
    view = f"merged_{uuid.uuid4().hex}"
    same = " AND ".join(f"old.{key} <=> new.{key}" for key in keys)
    frame.createTempView(view)
    try:
        with writing.of(frame, location):
            both = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
            _execute(
                frame.sparkSession, "MERGE INTO", location, f"old USING {view} new ON {same} {both}"
            )
    finally:
        frame.sparkSession.catalog.dropTempView(view)


def delete_batch(spark: SparkSession, location: str, batch: str | None) -> None:
    """Delete the rows of a batch, or every row if no key is given."""
    if _exists(spark, location) and (batch is None or BATCH in read(spark, location).columns):
        _execute(
            spark, "DELETE FROM", location, "" if batch is None else f"WHERE {_in_batch(batch)}"
        )


def _commit(frame: DataFrame, location: str, batch: str | None, partition: str | None) -> None:
    """Write a table or one batch of it. That replaces what was there, so it is safe to repeat."""
    spark, is_name = frame.sparkSession, catalog.is_name(location)
    unmerged = _UNMERGED if partition else {}
    if not _exists(spark, location):
        options = unmerged | (delta.MAPPING if _needs_mapping(frame.schema) else {})
        create = frame.write.saveAsTable if is_name else frame.write.save
        create(for_spark(location), "delta", "error", partition, **options)
        return

    _enable_features(spark, location, frame.schema)
    stored = read(spark, location)
    if batch is not None:
        frame, retyped = column_types.reconcile(frame, stored)
        if retyped is not None:
            _commit(retyped, location, None, None)
    options = unmerged | _STATIC | {"overwriteSchema" if batch is None else "mergeSchema": "true"}
    if batch is not None and BATCH not in stored.columns:
        append = frame.write.saveAsTable if is_name else frame.write.save
        append(for_spark(location), "delta", "append", **options)
    elif is_name:  # not by CREATE OR REPLACE, which Spark 3.5.6 refuses for Delta
        if stored.dtypes == frame.dtypes:
            options = unmerged | _STATIC  # here a new schema would also undo the partitioning
        old_rows = F.lit(True) if batch is None else F.col(BATCH) == batch
        # Delta passes the condition through SQL, which would expand a ${variable} in the key.
        with session.configured(spark, _LITERAL if "${" in (batch or "") else {}):
            frame.writeTo(location).options(**options).overwrite(old_rows)
    else:
        options |= {} if batch is None else {"replaceWhere": _in_batch(batch)}
        frame.write.save(for_spark(location), "delta", "overwrite", partition, **options)


def _enable_features(spark: SparkSession, location: str, schema: T.StructType) -> None:
    """Turn on the Delta features that new columns need.

    Delta turns these on by itself only for a new table.
    """
    stored = read(spark, location).schema
    features: dict[str, str] = {}
    if _needs_mapping(schema) and not _needs_mapping(stored):
        features |= delta.MAPPING
    if "timestamp_ntz" in schema.simpleString() and "timestamp_ntz" not in stored.simpleString():
        features["delta.feature.timestampNtz"] = "supported"
    if features:
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in features.items())
        _execute(spark, "ALTER TABLE", location, f"SET TBLPROPERTIES ({listed})")


def _execute(spark: SparkSession, verb: str, location: str, rest: str) -> None:
    path = for_spark(location).replace("`", "``")
    name = location if catalog.is_name(location) else f"delta.`{path}`"
    with session.configured(spark, _LITERAL if "${" in name else {}):
        spark.sql(f"{verb} {name} {rest}")


def _exists(spark: SparkSession, location: str) -> bool:
    return (spark.catalog.tableExists if catalog.is_name(location) else delta.is_table)(location)


def _in_batch(key: str) -> str:
    """Return a condition in SQL. In hexadecimal, no key can be taken for more of it."""
    return f"{BATCH} = CAST(X'{key.encode().hex()}' AS STRING)"


def _needs_mapping(schema: T.StructType) -> bool:
    return delta.needs_mapping(pa.struct(arrow_schema(schema)))
