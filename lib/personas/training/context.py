"""Give a stage the run's settings, earlier outputs, and the means to write its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa

from personas.config import Settings
from personas.engine import Engine, Scratch, Table
from personas.features.inputs import InputRecord
from personas.filesystem.files import StoredFile
from personas.ingest import ids
from personas.ingest.source import Source
from personas.methods import method_for
from personas.methods.method import Method
from personas.pool.large.stream import FOLDS
from personas.stage import Stage
from personas.store import archive, model_files
from personas.store.legacy.tables import upgraded
from personas.store.run_folder import RunFolder

Facts = dict[str, Any]


@dataclass
class Context:
    """Give a stage its settings and tables, and record what it writes.

    The first write withdraws the stage's old record, so a kill leaves it to be redone.
    """

    run: RunFolder
    stage: Stage
    scratch: Scratch
    origin: str  # the same for every attempt, as long as what the stage uses stays the same
    current: Mapping[str, Facts]  # the records of the other stages that are current
    seconds_left: Callable[[], float]  # of the time limit
    source: Source | None = None  # the input, if it came from Python
    earlier: Facts = field(default_factory=dict)  # its own last record, unless it is forced
    written_tables: dict[str, str | None] = field(default_factory=dict)
    written_files: dict[str, str] = field(default_factory=dict)

    @property
    def engine(self) -> Engine:
        return self.scratch.engine

    @property
    def settings(self) -> Settings:
        return self.run.settled if self.stage.after else self.run.settings

    @property
    def method(self) -> Method:
        return method_for(self.settings, self.inputs.classes)

    @property
    def inputs(self) -> InputRecord:
        record: InputRecord = self.run.part("columns").get()
        return record

    @property
    def model(self) -> StoredFile:
        return model_files.manifest(self.run.models, self.current["index"]["model"])

    @property
    def algorithms(self) -> list[str]:
        return list(self.run.part("pool").get().names)

    @property
    def is_large(self) -> bool:
        """Tell whether the strong members and the encoder learn from a stream of all rows."""
        return self.settings.is_large(self.rows_in("train"))

    @property
    def folds(self) -> int:
        return FOLDS if self.is_large else self.settings.pool.folds

    def rows_in(self, *splits: str) -> int:
        return sum(int(self.current["prepare"]["splits"][split]) for split in splits)

    def table(self, name: str, *splits: str) -> Table:
        """Return one of the run's tables, or only the rows of some splits."""
        rows = self.engine.read(self.run.table(name))
        return rows.where("split", "in", splits) if splits else rows

    def table_to_map(self, name: str, *splits: str) -> Table:
        """Return a table of rows for a costly function, which should keep every core busy."""
        return self.table(name, *splits).in_enough_tasks(parts=2)  # each split has its own files

    def small_table(self, name: str) -> pd.DataFrame:
        return upgraded(name, self.table(name).collect()).to_pandas()

    def sample(self, split: str, rows: Table, most: int, width: int = 1) -> pa.Table:
        """Sample a table that has the rows of this split, or all of those that were scored."""
        unscored = self.current.get("score", {}).get("rows_without_predictions", 0)
        return ids.sample(rows, most, width, among=self.rows_in(split) - int(unscored))

    def write_table(self, name: str, rows: Table | pd.DataFrame) -> None:
        assert name in self.stage.tables, f"{self.stage.name} does not declare the table {name}"
        self.withdraw()
        rows = self.engine.small_table(rows) if isinstance(rows, pd.DataFrame) else rows
        # Most reads want one split, and then need not open the others.
        partition = "split" if "split" in rows.columns else None
        self.engine.write(rows, self.run.table(name), partition=partition)
        self.written_tables[name] = self.engine.version(self.run.table(name))

    def write_part(self, name: str, value: Any) -> None:
        self.withdraw()
        self.note(StoredFile.create(f"{self.run.work}/{name}.zip", archive.dumps(value)))

    def note(self, file: StoredFile) -> None:
        self.written_files[file.location.removeprefix(f"{self.run.root}/")] = file.digest

    def withdraw(self) -> None:
        self.run.stages.pop(self.stage.name, None)
        self.run.save()
