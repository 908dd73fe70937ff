"""Which of a run's steps are current: each remembers what it used and what it wrote."""

import logging
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import reduce
from typing import Any, TypeVar

import pandas as pd
from pydantic import BaseModel
from pyspark.sql import DataFrame, SparkSession

from personas.config import Settings
from personas.errors import RunError
from personas.storage import files, libraries, tables
from personas.storage.files import StoredFile
from personas.storage.run_folder import RunFolder
from personas.storage.shared import Shared

log = logging.getLogger(__name__)

Facts = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Step:
    after: tuple[str, ...]
    settings: tuple[str, ...] = ()
    command: str | None = None  # if another stage's command performs it
    on_request: bool = False


STEPS = {
    "prepare": Step((), ("seed", "data", "csv", "columns", "split", "storage", "pool_needs")),
    "fit": Step(("prepare",), ("pool",)),
    "score": Step(("fit",)),
    "normalize": Step(("score",), ("normalize",)),
    "pairs": Step(("normalize",), ("pairs",)),
    "train": Step(("pairs",), ("method", "train", "select.k")),
    "index": Step(("train",), ("index", "select", "publish")),
    "select": Step(("index",)),
    "rivals": Step(("score",), ("evaluate", "select.k"), command="evaluate"),
    "evaluate": Step(("select", "rivals")),
    "curve": Step(("fit",), command="report", on_request=True),
    "report": Step(("evaluate",), ("mlflow",)),
}


@dataclass
class Outputs:
    """Writes a step's results and notes their stamps. The first write withdraws the old record."""

    spark: SparkSession
    run: RunFolder
    step: str
    tables: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    def table(self, name: str, frame: DataFrame | pd.DataFrame) -> DataFrame:
        self.withdraw()
        if isinstance(frame, pd.DataFrame):
            frame = tables.from_pandas(self.spark, frame)
        # Most reads want one split, and then need not open the others.
        partition = "split" if "split" in frame.columns else None
        written = tables.write(frame, self.run.table(name), partition=partition)
        self.tables[name] = tables.version(self.run.table(name))
        return written

    def part(self, name: str, value: T) -> Shared[T]:
        self.withdraw()
        shared = Shared.create(f"{self.run.work}/{name}.pkl", value)
        self.note(shared.file)
        return shared

    def note(self, file: StoredFile) -> None:
        self.files[file.location.removeprefix(f"{self.run.root}/")] = file.digest

    def withdraw(self) -> None:
        """From here until the step is done, its outputs may be half new and are not trusted."""
        self.run.stages.pop(self.step, None)
        self.run.save()


@dataclass
class Progress:
    run: RunFolder
    _intact: set[str] = field(default_factory=set)  # ids of steps whose outputs were just checked

    def fault(self, name: str) -> str | None:
        """Why a step is not current."""
        if (record := self.run.stages.get(name)) is None:
            return "has not finished"
        now = self._settings(name)
        if changed := [
            key for key in now | record["settings"] if now.get(key) != record["settings"].get(key)
        ]:
            return f"ran with other settings ({', '.join(changed)})"
        for earlier in STEPS[name].after:
            if self.fault(earlier) or record["inputs"][earlier] != self.run.stages[earlier]["id"]:
                return f"is behind {earlier}"
        return None if record["id"] in self._intact else self._damage(record)

    def require(self, *names: str) -> None:
        """Refuse to build on a step that is unfinished or out of date, naming the first such."""
        for name in names:
            self.require(*STEPS[name].after)
            if fault := self.fault(name):
                arguments = "..." if name == "prepare" else f"--run {self.run.root}"
                raise RunError(
                    f"the {name} stage {fault}; "
                    f"first run: personas {STEPS[name].command or name} {arguments}"
                )

    def perform(self, spark: SparkSession, name: str, work: Callable[[Outputs], Facts]) -> None:
        """Do a step, and record the facts that it returns."""
        self.require(*STEPS[name].after)
        log.info(f"[{name}]")
        start, outputs = time.perf_counter(), Outputs(spark, self.run, name)
        facts = work(outputs)
        record = self.run.stages[name] = {
            "id": uuid.uuid4().hex,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": round(time.perf_counter() - start, 1),
            "settings": self._settings(name),
            "inputs": self._inputs(name),
            "tables": outputs.tables,
            "files": outputs.files,
            "libraries": libraries.installed(),
            **facts,
        }
        self._intact.add(record["id"])
        self.run.save()
        log.info(f"{name} took {record['seconds']:.0f} s")

    def origin(self, name: str) -> str:
        """The same text for every attempt at a step, as long as what it uses stays the same."""
        return files.stamp([self._inputs(name), self._settings(name)])

    def _inputs(self, name: str) -> dict[str, str]:
        return {earlier: self.run.stages[earlier]["id"] for earlier in STEPS[name].after}

    def _settings(self, name: str) -> dict[str, Any]:
        """Without defaults, so that a release that adds a setting outdates no stored run."""
        defaults = Settings()
        used: dict[str, Any] = {}
        for key in STEPS[name].settings:
            value, usual = (
                reduce(getattr, key.split("."), s) for s in (self.run.settings, defaults)
            )
            if isinstance(value, BaseModel):
                chosen = value.model_dump(mode="json", exclude_defaults=True)
                used |= {f"{key}.{leaf}": each for leaf, each in chosen.items()}
            elif value != usual:
                used[key] = value
        return used

    def _damage(self, record: Facts) -> str | None:
        for table, stamp in record["tables"].items():
            if tables.version(self.run.table(table)) != stamp:
                return f"wrote the table {table}, which has since changed or gone"
        for file, expected in record["files"].items():
            if files.digest(f"{self.run.root}/{file}") != expected:
                return f"wrote {file}, which is missing or damaged"
            if file.endswith(".pkl") and (mismatch := libraries.mismatch(record["libraries"])):
                return mismatch
        self._intact.add(record["id"])
        return None
