"""Report each stage's state and record, and the models, for `personas status`."""

import json
from typing import Any

from personas.config import Settings
from personas.engine import Engine
from personas.errors import PersonasError
from personas.ingest import sources
from personas.report.summary import aligned
from personas.stage import STAGES
from personas.store import libraries, model_files, results
from personas.store.run_folder import RunFolder
from personas.training.progress import Progress, declared


def describe(engine: Engine, run: RunFolder) -> str:
    progress, input_fault = Progress(engine, run), input_change(engine, run)
    stages = [["stage", "state", "finished", "seconds", "counts", "changed settings"]]
    for name, stage in STAGES.items():
        if (record := run.stages.get(name)) is None:
            stages += [] if stage.on_request else [[name, "not run", "", "", "", ""]]
            continue
        fault = progress.fault(name) or (
            input_fault and (input_fault if name == "prepare" else "is behind the input")
        )
        changed = {
            key: value
            for key, usual in declared(stage, Settings()).items()
            if (value := record["settings"].get(key, usual)) != usual
            and key not in ("data.input", "pool_needs")
        }
        stages.append(
            [
                name,
                f"stale: {fault}" if fault else "current",
                record["finished"],
                f"{record['seconds']:.0f}",
                stage.counts.format(**record),
                _shortened(changed),
            ]
        )

    live = model_files.published(run.models)
    models = [["model", "method", "serves", "validation error", "test rows", ""]]
    for version in model_files.versions(run.models):
        facts = model_files.record(model_files.manifest(run.models, version))
        error = f"{facts['validation_error']:.5g}"
        outcome = (results.verdict(run, version) or {}).get("outcome", "")
        described = [facts["settings"]["method"], facts.get("serves", ""), error, outcome]
        models.append([version, *described, "published" * (version == live)])

    latest = max(run.stages.values(), key=lambda record: record["finished"], default={})
    versions = latest.get("libraries", libraries.installed())
    seen = run.stages.get("prepare", {}).get("source")
    lines = [
        f"Input: {run.settings.data.input or 'a DataFrame'}"
        + (f", version {seen}" if seen else ""),
        "Libraries: " + ", ".join(f"{library} {version}" for library, version in versions.items()),
        *(
            [f"A training job is working on this run: {trainer}"]
            if (trainer := run.trainer())
            else []
        ),
    ]
    verdict = (results.verdict(run, live) or {}).get("verdict") if live else None
    parts = ["\n".join(lines), aligned(stages), models[1:] and aligned(models), verdict]
    return "\n\n".join(part for part in parts if isinstance(part, str))


def input_change(engine: Engine, run: RunFolder) -> str | None:
    """Tell how the input differs from what `prepare` read, where that shows without reading it."""
    if "prepare" not in run.stages or run.settings.data.input is None:
        return None
    try:
        now = sources.version(engine, run.settings.data.input)
    except (PersonasError, OSError):
        return None  # the stages after prepare need not be able to reach it
    has_changed = now not in (None, run.stages["prepare"]["source"])
    return "read an input that has since changed" if has_changed else None


def _shortened(settings: dict[str, Any]) -> str:
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())
    return ", ".join(pair if len(pair) <= 40 else pair.partition("=")[0] for pair in pairs)
