"""Read and write small tables on this machine's disk, with no JVM.

A command that only serves or measures a model tries this engine first. It raises `NeedsSpark` at
whatever it cannot do exactly as Spark would, and the command then starts again on Spark. That is
safe, because every command may be repeated after a failure. Training always runs on Spark.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from personas import threads
from personas.engine import BATCH, Engine, Opened, Table, as_batch, delta, scratch_in, with_columns
from personas.errors import InputError, RunError
from personas.filesystem import catalog
from personas.filesystem.locations import is_on_disk
from personas.ingest import sources
from personas.ingest.column_kinds import check_width
from personas.ingest.parquet_files import Footer
from personas.ingest.source import Source
from personas.local.casts import NeedsSpark, as_spark_reads
from personas.local.table import LocalTable
from personas.spark import engine as spark

log = logging.getLogger(__name__)

Connect = Callable[..., Engine]  # takes a command's source, and then its other locations
Result = TypeVar("Result")

_MOST_INPUT_BYTES = 256 << 20
_SMALL_TYPES = {"b": pa.bool_(), "i": pa.int64(), "f": pa.float64()}


def first(command: Callable[[Connect], Result]) -> Result:
    """Run a command in this process if its tables allow that, and otherwise on Spark."""
    try:
        return command(_connect)
    except (NeedsSpark, delta.Refused) as cause:
        log.info(f"Starting Spark, since {cause}")
    return command(spark.connect)


def _connect(source: str | None = None, *others: str | None) -> Engine:
    """Return the local engine for a small input on the disk, and otherwise Spark's.

    A platform's session, or the user's own, is always used.
    """
    engine, locations = spark.connect(source, *others), filter(None, (source, *others))
    if not (all(map(is_on_disk, locations)) and engine.would_start_locally):
        return engine
    return engine if source and sources.size_of(source) > _MOST_INPUT_BYTES else LocalEngine(engine)


@dataclass(frozen=True)
class LocalEngine(Engine):
    spark: Engine  # which writes a table whose columns change

    TABLE: ClassVar = LocalTable

    @property
    def cores(self) -> int:
        return threads.machine_cores()

    @property
    def is_one_machine(self) -> bool:
        return True

    @property
    def would_start_locally(self) -> bool:
        return False

    def prove_shared(self, folder: str) -> None:
        """Do nothing, since there is only one process."""

    def heartbeat(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def reading(self, location: str) -> Iterator[None]:
        try:
            yield
        except pa.ArrowException as error:
            raise InputError(f"{location} cannot be read: {error}") from error

    def numbers(self, count: int, tasks: int) -> Table:
        return self.TABLE.of(pa.table({"id": np.arange(count)}))

    def small_table(self, frame: pd.DataFrame) -> Table:
        def kind(column: pd.Series) -> pa.DataType:
            if len(column) and isinstance(column.iloc[0], dict):
                return pa.map_(pa.string(), pa.float64())
            return _SMALL_TYPES.get(column.dtype.kind, pa.string())

        schema = pa.schema({name: kind(column) for name, column in frame.items()})
        return self.TABLE.of(as_batch(frame, schema))

    def read(self, location: str, is_pinned: bool = False) -> Table:
        if catalog.is_name(location):
            self._in_catalog()
        try:
            stored = delta.Snapshot.at(location)
        except RunError as error:
            raise NeedsSpark(f"it alone can read {location}") from error
        return self.TABLE(stored.batches, stored.schema)

    def write(
        self, rows: Table, location: str, batch: str | None = None, partition: str | None = None
    ) -> None:
        given = rows.collect()
        marked = given if batch is None else with_columns(given, **{BATCH: batch})
        if not (self.is_table(location) and self.read(location).schema != marked.schema):
            with suppress(delta.Refused):
                return delta.replace(marked, location, None if batch is None else (BATCH, batch))
        # Spark's writer reconciles the types of the columns, and waits out other writers.
        with scratch_in(self.spark) as scratch:
            handed = scratch.table_of(given)
            named = handed.select(**dict(zip(given.column_names, handed.columns, strict=True)))
            return self.spark.write(named, location, batch, partition)

    def merge(self, rows: Table, location: str, keys: Sequence[str]) -> None:
        if not self.is_table(location):
            return self.write(rows, location)
        stored, new = (each.hashed("same", *keys) for each in (self.read(location), rows))
        kept = stored.join(new.select("same"), ["same"], "anti")
        if kept.count() == stored.count() and new.schema == stored.schema:
            return delta.append(rows.collect(), location)
        return self.write(kept.union(new).drop("same"), location)

    def delete_batch(self, location: str, batch: str | None) -> None:
        stored = self.read(location)
        if batch is None or BATCH in stored.columns:
            nothing = stored.schema.empty_table()
            delta.replace(nothing, location, None if batch is None else (BATCH, batch))

    def open_table(self, location: str) -> Opened:
        return self._opened(self.read(location))

    def open_parquet(self, location: str) -> Opened:
        footers = list(map(Footer.read, sources.list_files(location)))
        types = footers[0].types
        if any(each.types != types or "=" in each.location[len(location) :] for each in footers):
            raise NeedsSpark("the files are partitioned, or differ in their columns")
        schema = pa.schema({name: as_spark_reads(kind) for name, kind in types.items()})

        def parts() -> Iterator[pa.Table]:
            for footer in footers:
                with self.reading(location):
                    file = pq.ParquetFile(footer.location, coerce_int96_timestamp_unit="us")
                    batches = file.iter_batches(self.TABLE.BATCH_ROWS, columns=schema.names)
                    yield from (pa.table(each).cast(schema) for each in batches)

        return self._opened(self.TABLE(parts, schema))

    def _opened(self, rows: Table) -> Opened:
        check_width(len(rows.columns))
        slots = {f"c{at}": name for at, name in enumerate(rows.columns)}
        return Opened(rows.select(**slots).stash(""), rows.columns)

    def open_json(self, *_: Any) -> NoReturn:
        raise NeedsSpark("the input is JSON")

    def filtered(self, *_: Any) -> NoReturn:
        raise NeedsSpark("--where is in Spark SQL")

    def _in_catalog(self, *_: Any) -> NoReturn:
        raise NeedsSpark("a table is in a catalog")

    is_in_catalog = require_schema = catalog_commits = _in_catalog  # type: ignore[assignment]

    def fingerprint(self, source: Source) -> str:
        hashes = source.rows.hashed("hash", *source.rows.columns).collect()["hash"]
        return str(hashes.to_numpy().sum())
