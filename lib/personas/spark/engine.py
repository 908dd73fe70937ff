"""Run the product on Spark. Every other module talks to Spark through this class and its tables."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, cast

import pandas as pd
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from personas.engine import Engine, Opened, Scratch, Table
from personas.errors import InputError, RunError
from personas.filesystem import files
from personas.filesystem.locations import for_spark, for_spark_reader
from personas.ingest import sources
from personas.ingest.source import Source
from personas.ingest.spellings import Hints
from personas.spark import frames, heartbeat, json_lines, session, sharing, tables, where, writing
from personas.spark.table import SparkTable


def connect(source: str | None = None, *others: str | None) -> Engine:
    """Return the engine for a command that reads this source, and uses these other locations."""
    return SparkEngine(source, tuple(filter(None, (source, *others))))


def open_frame(frame: DataFrame) -> tuple[Engine, Source]:
    """Return a user's DataFrame as a source, and the engine of its session."""
    return SparkEngine(given=frame.sparkSession), Source.of(frames.opened(frame))


def frame_of(rows: Table) -> DataFrame:
    return cast(SparkTable, rows).frame


@dataclass(frozen=True)
class SparkEngine(Engine):
    source: str | None = None  # whose size sets how a local session is tuned
    locations: tuple[str, ...] = ()  # for which it may need a connector
    given: SparkSession | None = None

    @cached_property
    def spark(self) -> SparkSession:
        size = sources.size_of(self.source) if self.source else 0
        return self.given or session.find_or_start(size, self.locations)

    @property
    def cores(self) -> int:
        return session.cores(self.spark)

    @property
    def is_one_machine(self) -> bool:
        return session.is_one_machine(self.spark)

    @property
    def would_start_locally(self) -> bool:
        return session.would_start_local()

    def prove_shared(self, folder: str) -> None:
        sharing.prove(self.spark, folder)

    def heartbeat(self) -> AbstractContextManager[None]:
        return heartbeat.heartbeat(self.spark)

    @contextmanager
    def reading(self, location: str) -> Iterator[None]:
        try:
            yield
        except (*writing.SPARK_ERRORS, pa.ArrowException) as error:
            own = re.search(r"personas\.errors\.InputError: (.*)", str(error))  # from an executor
            cause = f"{location} cannot be read: {writing.cause_of(error)}"
            raise InputError(own[1] if own else cause) from error

    def numbers(self, count: int, tasks: int) -> Table:
        return SparkTable(self.spark.range(count, numPartitions=max(tasks, 1)))

    def small_table(self, frame: pd.DataFrame) -> Table:
        return SparkTable(frames.from_pandas(self.spark, frame))

    def read(self, location: str, is_pinned: bool = False) -> Table:
        for number, _ in islice(self.commits(location), 1) if is_pinned else ():
            with suppress(AnalysisException):  # a table with row filters allows no time travel
                return SparkTable(tables.read(self.spark, location, number))
        return SparkTable(tables.read(self.spark, location))

    def write(
        self, rows: Table, location: str, batch: str | None = None, partition: str | None = None
    ) -> None:
        tables.write(frame_of(rows), location, batch, partition)

    def merge(self, rows: Table, location: str, keys: Sequence[str]) -> None:
        tables.merge(frame_of(rows), location, keys)

    def delete_batch(self, location: str, batch: str | None) -> None:
        tables.delete_batch(self.spark, location, batch)

    def open_table(self, location: str) -> Opened:
        return frames.opened(frame_of(self.read(location, is_pinned=True)))

    def open_parquet(self, location: str) -> Opened:
        pattern = for_spark_reader(location) if files.exists(location) else for_spark(location)
        return frames.opened(self.spark.read.parquet(pattern, mergeSchema=True))

    def open_json(self, locations: list[str], scratch: Scratch) -> tuple[Opened, Table]:
        return json_lines.read(self.spark, locations, lambda rows: frame_of(scratch.stash(rows)))

    def filtered(self, source: Source, expression: str, hints: Hints) -> Source:
        return where.filtered(source, expression, hints)

    def fingerprint(self, source: Source) -> str:
        rows = frame_of(source.rows)
        row_hash = F.xxhash64(F.to_json(F.struct(*rows.columns)))
        [totals] = rows.agg(F.count("*"), F.sum(row_hash.cast("decimal(38)"))).collect()
        return files.stamp([rows.toDF(*source.names).schema.simpleString(), *map(str, totals)])

    def is_in_catalog(self, name: str) -> bool:
        return self.spark.catalog.tableExists(name)

    def require_schema(self, name: str) -> None:
        if not self.spark.catalog.databaseExists(schema := re.sub(r"\.(\w+|`[^`]+`)$", "", name)):
            raise RunError(
                f"the catalog has no schema {schema}; create it, or write ./{name} to mean a path"
            )

    def catalog_commits(self, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
        with suppress(AnalysisException):  # missing, a view, or not Delta
            history = self.spark.sql(f"DESCRIBE HISTORY {name} LIMIT 200")
            commits = history.select("version", "operation", F.unix_millis("timestamp")).collect()
            for number, operation, timestamp in commits:
                yield number, {"operation": operation, "timestamp": timestamp}
