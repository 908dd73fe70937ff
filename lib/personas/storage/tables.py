"""Delta tables, each at a path or under a catalog name."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas.errors import RunError
from personas.storage import catalog, files, session

BATCH = "batch"

_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")
_KEEPS_THE_ROWS = re.compile("OPTIMIZE|VACUUM|TBLPROPERTIES|COMPUTE STATS|UPGRADE PROTOCOL")
_SPARK_TYPES = {"b": T.BooleanType(), "i": T.LongType(), "f": T.DoubleType()}


def is_table(location: str) -> bool:
    if catalog.is_name(location):
        return session.find_or_start().catalog.tableExists(location)
    return bool(_commits(location))


def version(location: str) -> str | None:
    """A stamp of the last commit that changed the rows. Only Delta tables have one."""
    for number, commit in _history(location):
        if not _KEEPS_THE_ROWS.search(commit.get("operation") or ""):
            return f"{number} {commit.get('timestamp')}"
    return None


def read(spark: SparkSession, location: str) -> DataFrame:
    if catalog.is_name(location):
        return spark.read.table(location)
    return spark.read.format("delta").load(location)


def from_pandas(spark: SparkSession, frame: pd.DataFrame) -> DataFrame:
    """A small table of text, numbers, flags and dicts of numbers, in which NaN means null."""
    types = (_spark_type(column) for _, column in frame.items())
    schema = T.StructType(list(map(T.StructField, frame.columns, types)))
    # Through JSON, the table stays in the JVM and Spark starts no Python worker for it.
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    text = F.lit(json.dumps(records, default=lambda number: number.item()))
    return spark.range(1, numPartitions=1).select(F.inline(F.from_json(text, T.ArrayType(schema))))


def write(
    frame: DataFrame, location: str, batch: str | None = None, partition: str | None = None
) -> DataFrame:
    """Replace a table, or one batch of it, in one commit. Returns the table as stored."""
    spark, exists = frame.sparkSession, is_table(location)
    options = {"delta.columnMapping.mode": "name"} if _needs_mapping(frame.schema) else {}
    options["overwriteSchema" if batch is None else "mergeSchema"] = "true"
    replaces = exists and (batch is None or BATCH in read(spark, location).columns)
    if batch is not None:
        frame = frame.withColumn(BATCH, F.lit(batch))

    if not catalog.is_name(location):
        if replaces and batch is not None:
            # In hexadecimal, no key can be taken for SQL.
            options["replaceWhere"] = f"{BATCH} = CAST(X'{batch.encode().hex()}' AS STRING)"
        mode = "overwrite" if replaces else "append"
        frame.write.save(location, "delta", mode, partition, **options)
    elif replaces:  # not by CREATE OR REPLACE, which Spark 3.5.6 refuses for Delta
        if read(spark, location).dtypes == frame.dtypes:
            options.pop("overwriteSchema", None)  # here it would also undo the partitioning
        old_rows = F.lit(True) if batch is None else F.col(BATCH) == batch
        # Delta passes the condition through SQL, which would expand a ${variable} in the key.
        literal = {"spark.sql.variable.substitute": "false"} if "${" in (batch or "") else {}
        with session.configured(spark, literal):
            frame.writeTo(location).options(**options).overwrite(old_rows)
    else:
        frame.write.saveAsTable(
            location, "delta", "append" if exists else "error", partition, **options
        )
    return read(spark, location)


def require_schema(spark: SparkSession, name: str) -> None:
    schema = re.sub(r"\.(\w+|`[^`]+`)$", "", name)
    if not spark.catalog.databaseExists(schema):
        raise RunError(
            f"the catalog has no schema {schema}; create it, or write ./{name} to mean a path"
        )


def _spark_type(column: pd.Series) -> T.DataType:
    if len(column) and isinstance(column.iloc[0], dict):
        return T.MapType(T.StringType(), T.DoubleType())
    return _SPARK_TYPES.get(column.dtype.kind, T.StringType())


def _needs_mapping(schema: T.DataType) -> bool:
    return isinstance(schema, T.StructType) and any(
        _NEEDS_MAPPING.search(field.name) or _needs_mapping(field.dataType) for field in schema
    )


def _history(location: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Newest first. A path's log is read directly, so that `status` needs no Spark."""
    if catalog.is_name(location):
        try:
            history = session.find_or_start().sql(f"DESCRIBE HISTORY {location} LIMIT 200")
            commits = history.select("version", "operation", F.unix_millis("timestamp")).collect()
        except AnalysisException:  # missing, a view, or not Delta
            return
        for number, operation, timestamp in commits:
            yield number, {"operation": operation, "timestamp": timestamp}
    else:
        for name in reversed(_commits(location)):
            file = f"{location}/_delta_log/{name}"
            actions = map(json.loads, files.read(file).splitlines())
            try:
                info = next((each for each in actions if "commitInfo" in each), None)
            except ValueError as error:
                raise RunError(f"{file} is damaged; restore it, or remove the table") from error
            yield int(name.removesuffix(".json")), info["commitInfo"] if info else {}


def _commits(folder: str) -> list[str]:
    names = [] if files.is_file(folder) else files.names_in(f"{folder}/_delta_log")
    return [name for name in names if re.fullmatch(r"\d+\.json", name)]
