"""Read files of one JSON object a line with Spark. A nested key becomes a column such as `a.b`."""

from collections.abc import Callable, Iterator

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas.engine import Opened, Table
from personas.errors import InputError
from personas.filesystem.locations import for_spark_reader
from personas.ingest.column_kinds import check_width
from personas.ingest.csv_layout import MAX_CELL_CHARACTERS
from personas.ingest.csv_lines import BROKEN, ROW
from personas.spark.table import SparkTable

MAX_DEPTH = 20

_ALL_BUT_BRACKETS = r'"(?:[^"\\]++|\\.)*+"|[^"{}\[\]]++'


def read(
    spark: SparkSession, locations: list[str], stash: Callable[[SparkTable], DataFrame]
) -> tuple[Opened, Table]:
    """Return the rows, and every line with its `LINE_FACTS`."""
    paths, text = list(map(for_spark_reader, locations)), F.col("text")
    lines = spark.read.text(paths).select(
        F.btrim("value", F.lit("\ufeff \t\r")).alias("text"),
        F.col("_metadata.file_path").alias("file"),
    )
    lines = stash(SparkTable(lines.where(text != "")))
    if deep := lines.where(_depth(text) > MAX_DEPTH).select(text.substr(1, 80)).first():
        raise InputError(f"a line is nested over {MAX_DEPTH} deep, which is the limit: {deep[0]!r}")

    is_row = (F.length(text) <= MAX_CELL_CHARACTERS) & F.json_object_keys(text).isNotNull()
    lines = lines.withColumns(
        {
            "kind": F.when(is_row, ROW).otherwise(BROKEN),
            "lines": F.lit(1),
            "length": F.length(text),
            "garbled": text.contains("\ufffd"),
            "wordy": F.lit(False),
        }
    )
    # Spark guesses the schema from every line. A key that holds numbers and text is text.
    schema = spark.read.json(paths, mode="DROPMALFORMED").schema
    parsed = lines.where(F.col("kind") == ROW).select(F.from_json(text, schema).alias("row"))
    columns = dict(_leaves(F.col("row"), schema))
    check_width(len(columns))
    rows = parsed.select(*(each.alias(f"c{at}") for at, each in enumerate(columns.values())))
    return Opened(SparkTable(rows), list(columns)), SparkTable(lines)


def _leaves(value: Column, kind: T.StructType, path: str = "") -> Iterator[tuple[str, Column]]:
    for field in kind:
        if isinstance(field.dataType, T.StructType):
            yield from _leaves(value[field.name], field.dataType, f"{path}{field.name}.")
        else:
            yield path + field.name, value[field.name]


def _depth(text: Column) -> Column:
    def step(state: Column, bracket: Column) -> Column:
        now = state["now"] + F.when(bracket.isin("{", "["), 1).otherwise(-1)
        return F.struct(now.alias("now"), F.greatest(now, state["most"]).alias("most"))

    brackets = F.split(F.regexp_replace(text, _ALL_BUT_BRACKETS, ""), "")
    return F.aggregate(brackets, F.struct(F.lit(0).alias("now"), F.lit(0).alias("most")), step)[
        "most"
    ]
