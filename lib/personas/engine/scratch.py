"""Give one stage or command a folder for what passes between the driver and the executors."""

import io
import pickle
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import cloudpickle
import pyarrow as pa
import pyarrow.parquet as pq

from personas.engine.engine import Engine
from personas.engine.shared import Shared
from personas.engine.table import Table
from personas.filesystem import files

T = TypeVar("T")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Scratch:
    engine: Engine
    folder: str
    is_shared: bool = True  # with the executors

    def place(self) -> str:
        return f"{self.folder}/{uuid.uuid4().hex}"

    def share(self, value: T) -> Shared[T]:
        return Shared.create(self.place(), value)

    def stash(self, rows: Table) -> Table:
        """Compute a table once and store it, since serverless Spark has no cache."""
        return rows.stash(self.place()) if self.is_shared else rows

    def table_of(self, rows: pa.Table) -> Table:
        """Hand rows to the executors through a file. Their columns become `c0`, `c1` and so on."""
        renamed = rows.rename_columns([f"c{at}" for at in range(rows.num_columns)])
        pq.write_table(renamed, content := io.BytesIO(), row_group_size=100_000)
        files.write(location := self.place(), content.getvalue())
        return self.engine.open_parquet(location).rows

    def parallel_map(
        self, work: Callable[[T], Result], parts: Sequence[T], is_isolated: bool = False
    ) -> list[Result]:
        """Work like `map`, with one task on the executors for each part.

        A worker reads the `work` once for all of its tasks. Isolated work may change what it
        holds, so each of its tasks reads a copy.
        """
        if not parts or (len(parts) == 1 and not is_isolated):  # the driver has more cores
            return list(map(work, parts))
        folder, shared = self.place(), self.share(work)

        def run(batch: pa.Table) -> pa.Table:
            for number in batch["id"].to_pylist():
                own = shared.read() if is_isolated else shared.get()
                result = own(pickle.loads(files.read(f"{folder}/part-{number}")))
                files.write(f"{folder}/result-{number}", cloudpickle.dumps(result))
            return batch

        for number, part in enumerate(parts):
            files.write(f"{folder}/part-{number}", cloudpickle.dumps(part))
        self.engine.numbers(len(parts), len(parts)).map(run).collect()
        return [pickle.loads(files.read(f"{folder}/result-{at}")) for at in range(len(parts))]


@contextmanager
def scratch_in(engine: Engine, parent: str | None = None) -> Iterator[Scratch]:
    """Yield a new folder, and remove it afterwards.

    Without a `parent` it is on the driver's disk. A cluster cannot stash there, and is only slower.
    """
    folder = f"{parent or tempfile.gettempdir()}/{uuid.uuid4().hex}"
    try:
        yield Scratch(engine, folder, bool(parent) or engine.is_one_machine)
    finally:
        files.remove(folder)
