"""Lay out a run's folder, and keep `run.json`, the record of what has been done."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pydantic

from personas.config import Settings
from personas.engine import Shared
from personas.errors import PersonasError, RunError
from personas.filesystem import files
from personas.filesystem.files import StoredFile
from personas.filesystem.locations import absolute
from personas.stage import TABLES
from personas.store import archive, claim, shared_files
from personas.store.legacy import format2

FORMAT = 5
OWN_NAMES = ("models", shared_files.FOLDER, "work", "claims", *TABLES)


def check_format(content: bytes, location: str) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(content)
        is_newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{location} is damaged, or was not written by personas") from error
    if record["format"] not in range(2, FORMAT + 1):
        fix = "upgrade algorithm-personas" if is_newer else "no release wrote it; start a new run"
        raise RunError(f"{location} has format {record['format']} and this is {FORMAT}; {fix}")
    return record


@dataclass
class RunFolder:
    root: str
    settings: Settings
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    catalog_prefixes: list[str] = field(default_factory=list)  # under which tables are its own
    manifests: dict[str, str] = field(default_factory=dict)  # digests of those without a checksum
    check_claim: Callable[[], None] = lambda: None

    @classmethod
    def open(cls, location: str) -> "RunFolder":
        root = absolute(location)
        if not files.exists(f"{root}/run.json"):
            raise RunError(f"there is no run at {location}; start one with personas run or prepare")
        record = check_format(files.read(f"{root}/run.json"), f"{root}/run.json")
        try:
            record = format2.run_record(record) if record["format"] == 2 else record
            settings = Settings.model_validate(record["settings"])
            return cls(
                root, settings, record["stages"], record["catalog_prefixes"], record["manifests"]
            )
        except (KeyError, TypeError, pydantic.ValidationError) as error:
            raise RunError(f"{root}/run.json is damaged, or from a later release") from error

    @classmethod
    @contextmanager
    def for_training(cls, location: str, settings: Settings | None = None) -> Iterator["RunFolder"]:
        """Claim a run. With `settings` it may be new, and goes again if its input is refused."""
        root = absolute(location)
        had_folder = files.exists(root)
        is_new = settings is not None and cls(root, settings)._create()
        cls.open(location)
        try:
            with claim.claim(f"{root}/claims") as check:
                run = cls.open(root)  # as the last holder left it
                run.settings, run.check_claim = settings or run.settings, check
                files.remove(run.scratch)
                try:
                    yield run
                except PersonasError:
                    if is_new and not run.stages:
                        run._discard()
                    raise
        finally:
            files.remove_if_empty(f"{root}/claims")
            if not had_folder:
                files.remove_if_empty(root)

    def _create(self) -> bool:
        """Create the run, or return False if there is one already.

        Only its record makes a folder a run.
        """
        if not (files.is_vacant(self.root) or files.exists(self._record)):
            raise RunError(
                f"{self.root} holds something that is not a run; choose another --output"
            )
        return not files.exists(self._record) and files.create(self._record, self._content())

    def _discard(self) -> None:
        """Remove only what `prepare` writes, since the user may have put something here."""
        self.check_claim()
        for name in ("work", "rows", "skipped_lines"):
            files.remove(f"{self.root}/{name}")
        files.delete(self._record)

    @property
    def _record(self) -> str:
        return f"{self.root}/run.json"

    def save(self) -> None:
        self.check_claim()
        files.write(self._record, self._content())

    def _content(self) -> bytes:
        record = {
            "format": FORMAT,
            "settings": self.settings.model_dump(mode="json"),
            "catalog_prefixes": self.catalog_prefixes,
            "manifests": self.manifests,
            "stages": self.stages,
        }
        return json.dumps(record, indent=2).encode()

    @property
    def settled(self) -> Settings:
        """Return the settings, with what `prepare` found the table to call for, and any plan."""
        settings = self.settings.settled(**self.stages.get("prepare", {}).get("settled", {}))
        return settings.overridden(plan["overrides"]) if (plan := self.plan) else settings

    @property
    def plan(self) -> dict[str, Any] | None:
        """Return the record of the stage `plan`, if it was made for these settings and rows."""
        if not (record := self.stages.get("plan")):
            return None
        is_for_rows = record["inputs"]["prepare"] == self.stages.get("prepare", {}).get("id")
        now = self.settings.leaves()
        return record if is_for_rows and now | record["settings"] == now else None

    @property
    def written_tables(self) -> list[str]:
        return [table for stage in self.stages.values() for table in stage["tables"]]

    def trainer(self) -> str | None:
        return claim.holder(f"{self.root}/claims")

    def own_locations(self) -> list[str]:
        folders = (f"{self.root}/{name}" for name in OWN_NAMES if name not in TABLES)
        return [*folders, *map(self.table, TABLES)]

    def table(self, name: str) -> str:
        storage = self.settings.storage
        if storage.catalog_schema:
            return f"{storage.catalog_schema}.{storage.prefix}{name}"
        return f"{self.root}/{name}"

    @property
    def models(self) -> str:
        return f"{self.root}/models"

    @property
    def report(self) -> str:
        return f"{self.root}/report.html"

    @property
    def work(self) -> str:
        """Return the folder for what one stage hands to the next, other than tables."""
        return f"{self.root}/work"

    @property
    def scratch(self) -> str:
        return f"{self.work}/scratch"

    def has_part(self, name: str) -> bool:
        return any(f"work/{name}.zip" in stage["files"] for stage in self.stages.values())

    def part(self, name: str) -> Shared[Any]:
        """Return what a finished stage stored under this name."""
        digests = {
            file: at for stage in self.stages.values() for file, at in stage["files"].items()
        }
        file = f"work/{name}.zip"
        file, loads = (file, archive.loads) if file in digests else format2.part(name)
        return Shared(StoredFile(f"{self.root}/{file}", digests[file]), loads)
