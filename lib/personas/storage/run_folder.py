"""A run's folder: where each thing lies, and `run.json`, the record of what has been done."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from personas.config import Settings
from personas.errors import PersonasError, RunError
from personas.storage import files
from personas.storage.files import StoredFile
from personas.storage.scratch import Scratch, scratch_in
from personas.storage.shared import Shared

FORMAT = 1
TABLES = (
    *("rows", "skipped_lines", "regressors", "errors", "performance", "pairs", "embeddings"),
    *("selections", "rivals", "metrics", "pick_shares", "ranks"),
)

T = TypeVar("T")


def check_format(content: bytes, location: str) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(content)
        is_newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{location} is damaged, or was not written by personas") from error
    if is_newer:
        raise RunError(
            f"{location} has format {record['format']} and this release reads up to {FORMAT}; "
            "upgrade algorithm-personas"
        )
    return record


@dataclass
class RunFolder:
    root: str
    settings: Settings
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def open(cls, location: str) -> "RunFolder":
        root = files.absolute(location)
        if not files.exists(f"{root}/run.json"):
            raise RunError(f"there is no run at {location}; start one with personas run or prepare")
        record = check_format(files.read(f"{root}/run.json"), f"{root}/run.json")
        return cls(root, Settings.model_validate(record["settings"]), record["stages"])

    @classmethod
    def start(cls, location: str, settings: Settings) -> "RunFolder":
        """A new run, or an earlier one under new settings. Nothing is written yet."""
        root = files.absolute(location)
        if files.is_vacant(root):
            return cls(root, settings)
        if not files.exists(f"{root}/run.json"):
            raise RunError(f"{location} holds something that is not a run; choose another --output")
        return cls(root, settings, cls.open(root).stages)

    def save(self) -> None:
        settings = self.settings.model_dump(mode="json")
        record = {"format": FORMAT, "settings": settings, "stages": self.stages}
        files.write(f"{self.root}/run.json", json.dumps(record, indent=2).encode())

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Mark a new folder as a run, and take it away again if its input is refused."""
        is_new = not files.exists(f"{self.root}/run.json")
        if is_new:
            self.save()
        try:
            yield
        except PersonasError:
            if is_new:
                files.remove(self.root)
            raise

    def own_locations(self) -> list[str]:
        return [self.models, self.work, *map(self.table, TABLES)]

    def table(self, name: str) -> str:
        return f"{self.root}/{name}"

    @property
    def models(self) -> str:
        return f"{self.root}/models"

    @property
    def work(self) -> str:
        """What one stage hands to the next, other than tables."""
        return f"{self.root}/work"

    def scratch(self) -> AbstractContextManager[Scratch]:
        return scratch_in(f"{self.work}/scratch")

    def put(self, name: str, value: T) -> Shared[T]:
        return Shared.create(f"{self.work}/{name}.pkl", value)

    def part(self, name: str) -> Shared[Any]:
        return Shared(StoredFile.at(f"{self.work}/{name}.pkl"))
