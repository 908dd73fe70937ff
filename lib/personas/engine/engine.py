"""Define all that the product asks of Spark, beyond what it does with a `Table`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import pyarrow as pa

from personas.engine import delta
from personas.engine.table import Table
from personas.filesystem import catalog

if TYPE_CHECKING:
    from personas.engine.scratch import Scratch
    from personas.ingest.source import Source
    from personas.ingest.spellings import Hints

BATCH = "batch"  # the column by which one batch of a table is replaced


class Opened(NamedTuple):
    """Hold a user's rows, with their columns renamed `c0`, `c1` and so on, and the real names."""

    rows: Table
    names: list[str]


class Engine(ABC):
    """Open and write tables.

    A location is a path or a catalog name. Spark starts only when something needs it.
    """

    @property
    @abstractmethod
    def cores(self) -> int:
        """Count the tasks that run at once."""

    @property
    @abstractmethod
    def is_one_machine(self) -> bool: ...

    @property
    @abstractmethod
    def would_start_locally(self) -> bool:
        """Tell whether its first use would have to start a Spark on this machine."""

    @abstractmethod
    def prove_shared(self, folder: str) -> None:
        """Refuse a folder in which the executors cannot read what the driver writes."""

    @abstractmethod
    def heartbeat(self) -> AbstractContextManager[None]:
        """Log the progress of the work inside the block, whenever that is silent for long."""

    @abstractmethod
    def reading(self, location: str) -> AbstractContextManager[None]:
        """Report a task that fails inside the block as an input that cannot be read."""

    @abstractmethod
    def numbers(self, count: int, tasks: int) -> Table:
        """Return a column `id` with the numbers below `count`, shared among so many tasks."""

    @abstractmethod
    def small_table(self, frame: pd.DataFrame) -> Table:
        """Convert a small table of text, numbers, flags and dicts of numbers. NaN becomes null."""

    @abstractmethod
    def read(self, location: str, is_pinned: bool = False) -> Table:
        """Read a Delta table. Unless it is pinned, each pass over it sees the latest commit."""

    @abstractmethod
    def write(
        self, rows: Table, location: str, batch: str | None = None, partition: str | None = None
    ) -> None:
        """Replace a Delta table, or one batch of it, in one commit."""

    @abstractmethod
    def merge(self, rows: Table, location: str, keys: Sequence[str]) -> None:
        """Replace the rows that have these keys and add the others, in one commit."""

    @abstractmethod
    def delete_batch(self, location: str, batch: str | None) -> None:
        """Delete one batch of a table, or without a key, all of its rows."""

    @abstractmethod
    def open_table(self, location: str) -> Opened:
        """Open a user's Delta table, catalog table or view, as it is now."""

    @abstractmethod
    def open_parquet(self, location: str) -> Opened:
        """Open a file, a folder or a glob of Parquet files."""

    @abstractmethod
    def open_json(self, locations: list[str], scratch: "Scratch") -> tuple[Opened, Table]:
        """Open files of JSON lines. Also return every line, described by `csv_lines.LINE_FACTS`."""

    @abstractmethod
    def filtered(self, source: "Source", expression: str, hints: "Hints") -> "Source":
        """Keep the rows for which an expression in Spark SQL holds."""

    @abstractmethod
    def fingerprint(self, source: "Source") -> str:
        """Return a version for a source that has none of its own. It takes a pass over the rows."""

    @abstractmethod
    def is_in_catalog(self, name: str) -> bool: ...

    @abstractmethod
    def require_schema(self, name: str) -> None:
        """Refuse the name of a table whose schema the catalog lacks."""

    @abstractmethod
    def catalog_commits(self, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
        """Work like `delta.commits`, for a table in the catalog."""

    def commits(self, location: str) -> Iterator[tuple[int, dict[str, Any]]]:
        return (self.catalog_commits if catalog.is_name(location) else delta.commits)(location)

    def is_table(self, location: str) -> bool:
        return (self.is_in_catalog if catalog.is_name(location) else delta.is_table)(location)

    def version(self, location: str) -> str | None:
        """Return a stamp of the last commit that changed the rows. Only Delta tables have one."""
        return delta.last_change(self.commits(location))

    def fetch(
        self,
        location: str,
        columns: Collection[str] | None = None,
        keep: delta.RowFilter | None = None,
    ) -> pa.Table:
        """Collect those of the `columns` that a table has, for the rows that `keep` marks.

        Only a table in a catalog or on HDFS needs Spark for that.
        """
        if not (catalog.is_name(location) or location.startswith("hdfs:")):
            return delta.read(location, columns, keep)
        rows = self.read(location).only(*columns) if columns else self.read(location)
        return (rows.filter(keep) if keep else rows).collect()
