"""Keep each model's verdict and report. They outlast retraining, to follow a pin or a rollback."""

import json
from typing import Any

from personas.errors import RunError
from personas.filesystem import files
from personas.filesystem.files import StoredFile
from personas.store import model_files
from personas.store.legacy import format2
from personas.store.run_folder import RunFolder


def keep_verdict(run: RunFolder, version: str, verdict: dict[str, Any]) -> StoredFile:
    return StoredFile.create(_location(run, version, "json"), json.dumps(verdict).encode())


def keep_report(run: RunFolder, version: str, page: str) -> StoredFile:
    return StoredFile.create(_location(run, version, "html"), page.encode())


def inherit(run: RunFolder, parent: str, version: str) -> None:
    """Give an updated model its parent's verdict and report. It has met no test rows of its own."""
    if found := verdict(run, parent):
        note = f" That was measured on model {parent}, before any update."
        text = found["verdict"] + note * ("is_inherited" not in found)
        source = {"is_inherited": True, "report_of": found.get("report_of", parent)}
        keep_verdict(run, version, found | {"verdict": text} | source)


def verdict(run: RunFolder, version: str) -> dict[str, Any] | None:
    """Return `verdict`, `outcome`, and each persona's `descriptions` where they are known."""
    if files.exists(location := _location(run, version, "json")):
        return dict(json.loads(files.read(location)))
    return run.stages["evaluate"] if _is_only_in_the_run(run, version, "evaluate") else None


def report(run: RunFolder, version: str) -> str:
    location = run.report if _is_only_in_the_run(run, version, "report") else _page(run, version)
    if not files.exists(location):
        raise RunError(f"model {version} has no report; run the stages up to report")
    return files.read(location).decode()


def show_published(run: RunFolder) -> None:
    """Copy the published model's report to `report.html`, once it has one."""
    own = _page(run, str(model_files.published(run.models)))
    if files.exists(own) and files.digest(own) != files.digest(run.report):
        keep_earlier(run)
        files.write(run.report, files.read(own))


def keep_earlier(run: RunFolder) -> None:
    """Save a verdict and a report that only the run holds, before anything replaces them."""
    version = run.stages.get("index", {}).get("model", "")
    if _is_only_in_the_run(run, version, "report") and files.exists(run.report):
        keep_report(run, version, report(run, version))
    if _is_only_in_the_run(run, version, "evaluate"):
        keep_verdict(run, version, {"verdict": run.stages["evaluate"]["verdict"]})


def _is_only_in_the_run(run: RunFolder, version: str, stage: str) -> bool:
    kept = _location(run, version, "html" if stage == "report" else "json")
    return format2.stage_follows_model(run.stages, stage, version) and not files.exists(kept)


def _page(run: RunFolder, version: str) -> str:
    """Return where a model's report is kept. An update shows that of the model it stems from."""
    return _location(run, (verdict(run, version) or {}).get("report_of", version), "html")


def _location(run: RunFolder, version: str, suffix: str) -> str:
    return f"{run.work}/results/{version}.{suffix}"
