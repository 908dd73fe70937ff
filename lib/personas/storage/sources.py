"""Open the user's table: CSV or Parquet files, or a Delta folder."""

import glob
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas.config import CsvSettings
from personas.errors import InputError
from personas.method.inference import check_width
from personas.method.names import distinct
from personas.storage import csv_lines, files
from personas.storage.csv_layout import MAX_CELL_CHARACTERS, read_layout, read_text

_UNSUPPORTED = re.compile(r"\.(xlsx?|ods|zip|jsonl?|avro|orc|feather|pkl)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """A table whose columns are `c0`, `c1`, ..., so that no user's name reaches Spark's parser."""

    rows: DataFrame
    names: list[str]
    separator: str | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    set_aside: DataFrame | None = None  # the lines that are not rows: kind, file, text

    def column(self, name: str) -> Column:
        return F.col(f"c{self.names.index(name)}")

    def renamed(self, new_names: dict[str, str]) -> "Source":
        return replace(self, names=[new_names.get(name, name) for name in self.names])


def list_files(location: str) -> dict[str, str]:
    """The data files of a file, folder or glob, each with a stamp that changes when it does."""
    filesystem, path = files.locate(location)
    roots = [path] if filesystem.exists(path) or not glob.has_magic(path) else filesystem.glob(path)
    found = {}
    for root in roots:
        for name, details in filesystem.find(root, detail=True).items():
            below = name.removeprefix(root) if root == path else name[root.rfind("/") :]
            if not re.search(r"/(?!_delta_log/\d+\.json$)[._]", below):
                stamp = details.get("ETag") or details.get("mtime")
                found[location.removesuffix(path) + name] = f"{details['size']} {stamp}"
    if not found:
        raise InputError(f"there is no data at {location}; check --input")
    return dict(sorted(found.items()))


def size_of(location: str) -> int:
    return sum(int(stamp.split()[0]) for stamp in list_files(location).values())


def peek_names(location: str, settings: CsvSettings) -> list[str] | None:
    """The columns of a single text file, which need no Spark to find."""
    first, *others = list_files(location)
    if others or _is_parquet(first) or _UNSUPPORTED.search(first):
        return None
    return distinct(read_layout(first, settings).header)


def open_source(
    spark: SparkSession,
    location: str,
    settings: CsvSettings,
    stash: Callable[[DataFrame], DataFrame],
) -> Source:
    """`stash` stores a DataFrame and reads it back, so that text is parsed only once."""
    found = list(list_files(location))
    try:
        if files.exists(f"{location}/_delta_log"):
            return from_frame(spark.read.format("delta").load(location))
        if _is_parquet(found[0]):
            path = files.literal(location) if files.exists(location) else location
            return from_frame(spark.read.parquet(path, mergeSchema=True))
    except AnalysisException as error:
        raise InputError(f"Spark cannot read {location}: {str(error).splitlines()[0]}") from error
    if other := next(filter(_UNSUPPORTED.search, found), None):
        raise InputError(f"{other} is not CSV, Parquet or Delta; save it as one of those")
    return _from_text(spark, found, settings, stash)


def from_frame(frame: DataFrame) -> Source:
    check_width(len(frame.columns))
    rows = frame.toDF(*(f"c{position}" for position in range(len(frame.columns))))
    return Source(rows.select(*map(_for_arrow, rows.schema)), distinct(frame.columns))


def _for_arrow(column: T.StructField) -> Column:
    if type(column.dataType).__name__ == "VectorUDT":
        from pyspark.ml.functions import vector_to_array

        # vector_to_array refuses null.
        cell = F.col(column.name)
        return F.when(cell.isNotNull(), vector_to_array(cell)).alias(column.name)
    return F.col(column.name)


def _is_parquet(location: str) -> bool:
    filesystem, path = files.locate(location)
    return bool(filesystem.cat_file(path, 0, 4) == b"PAR1")


def _from_text(
    spark: SparkSession,
    locations: list[str],
    settings: CsvSettings,
    stash: Callable[[DataFrame], DataFrame],
) -> Source:
    with ThreadPoolExecutor() as threads:
        layouts = list(threads.map(lambda location: read_layout(location, settings), locations))
    lines, names = csv_lines.read_lines(spark, dict(zip(locations, layouts, strict=True)), settings)
    lines = stash(lines)
    summary = lines.groupBy("kind").agg(
        F.sum(F.coalesce("lines", F.lit(1))).alias("lines"),
        F.min("text").substr(1, 80).alias("example"),
        F.max("length").alias("longest"),
        F.max("garbled").alias("garbled"),
    )
    kinds = {row.kind: row for row in summary.collect()}
    if any(row.garbled for row in kinds.values()):
        for location in locations:  # Spark replaces bytes that it can't decode; Python refuses
            read_text(location, settings)

    counts = {kind: row.lines for kind, row in kinds.items()}
    if broken := kinds.get(csv_lines.BROKEN):
        if broken.longest > MAX_CELL_CHARACTERS:
            raise InputError(
                f"a row of the input is over the limit of {MAX_CELL_CHARACTERS:,} characters; "
                f"shorten it, or close its quote: {broken.example!r}"
            )
        total = broken.lines + counts.get(csv_lines.ROW, 0)
        if broken.lines > max(settings.max_broken_share * total, settings.max_broken_share > 0):
            raise InputError(
                f"{broken.lines:,} of {total:,} lines do not fit the header's {len(names)} "
                f"columns, such as {broken.example!r}; mend them, or raise csv.max_broken_share"
            )
    skipped = {kind: counts[kind] for kind in (csv_lines.NOTE, csv_lines.BROKEN) if kind in counts}
    return Source(
        rows=lines.where(F.col("kind") == csv_lines.ROW).select(
            *(f"c{position}" for position in range(len(names)))
        ),
        names=names,
        separator=layouts[0].separator,
        skipped=skipped,
        set_aside=lines.where(F.col("text").isNotNull()).select("kind", "file", "text"),
    )
