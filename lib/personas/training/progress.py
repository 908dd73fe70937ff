"""Tell which of a run's stages are current, from what each used and what it wrote."""

from dataclasses import dataclass, field
from typing import Any

from personas.config import Settings
from personas.engine import Engine
from personas.errors import RunError
from personas.filesystem import files
from personas.stage import STAGES, Stage
from personas.store import libraries
from personas.store.run_folder import RunFolder


def declared(stage: Stage, settings: Settings) -> dict[str, Any]:
    """Return the settings on which a stage depends, defaults included."""
    every = settings.leaves() | {"pool_needs": settings.pool_needs}
    return {key: every[key] for key in every if {key, key.split(".")[0]} & set(stage.settings)}


def in_effect(stage: Stage, run: RunFolder) -> dict[str, Any]:
    resolved = stage.code.resolved(run.settled) if hasattr(stage.code, "resolved") else {}
    return declared(stage, run.settings) | {
        f"{key} in effect": value for key, value in resolved.items()
    }


@dataclass
class Progress:
    engine: Engine
    run: RunFolder
    intact: set[str] = field(default_factory=set)  # ids of records whose outputs were just checked

    def inputs(self, name: str) -> tuple[str, ...]:
        """Return the stages whose outputs this one reads under the run's settings."""
        stage = STAGES[name]
        more = stage.code.also_after(self.run.settled) if hasattr(stage.code, "also_after") else ()
        return (*stage.after, *more)

    def order(self) -> list[str]:
        """Return the stages of a whole run. The model and its verdict wait for no others."""

        def leading_to(name: str) -> list[str]:
            return [*(each for earlier in self.inputs(name) for each in leading_to(earlier)), name]

        usual = [name for name, stage in STAGES.items() if not stage.on_request]
        return list(dict.fromkeys(leading_to("evaluate") + usual))

    def fault(self, name: str) -> str | None:
        """Tell why a stage is not current."""
        if (record := self.run.stages.get(name)) is None:
            return "has not finished"
        stage = STAGES[name]
        # A setting that is younger than the record counts as having had its default.
        then = declared(stage, Settings()) | record["settings"]
        now = in_effect(stage, self.run)
        if changed := [key for key, value in now.items() if then.get(key, value) != value]:
            return f"ran with other settings ({', '.join(changed)})"
        for earlier, used in record["inputs"].items():
            if self.fault(earlier) or used != self.run.stages[earlier]["id"]:
                return f"is behind {earlier}"
        return None if record["id"] in self.intact else self._damage(record)

    def require(self, *names: str) -> None:
        """Refuse to build on a stage that is unfinished or out of date, naming the first such."""
        for name in names:
            self.require(*self.run.stages.get(name, {}).get("inputs", self.inputs(name)))
            if fault := self.fault(name):
                arguments = f"--run {self.run.root}" if STAGES[name].after else "..."
                raise RunError(
                    f"the {name} stage {fault}; "
                    f"first run: personas {STAGES[name].part_of or name} {arguments}"
                )

    def _damage(self, record: dict[str, Any]) -> str | None:
        for table, stamp in record["tables"].items():
            if self.engine.version(self.run.table(table)) != stamp:
                return f"wrote the table {table}, which has since changed or gone"
        for name, digest in record["files"].items():
            file = files.StoredFile(f"{self.run.root}/{name}", digest)
            if files.digest(file.location) != digest:
                return f"wrote {name}, which is missing or damaged"
            if name.endswith((".pkl", ".zip")) and (
                old := libraries.mismatch(record["libraries"], file.read)
            ):
                return old
        self.intact.add(record["id"])
        return None
