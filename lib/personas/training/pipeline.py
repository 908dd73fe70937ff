"""Claim a run, and perform those of its stages that are not current."""

import logging
import math
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

import pandas as pd

from personas import threads
from personas.config import Settings
from personas.engine import Engine, scratch_in
from personas.errors import SettingsError
from personas.filesystem import catalog, files
from personas.filesystem.locations import absolute
from personas.ingest import names, sources
from personas.ingest.source import Source
from personas.planning import forecast, probe
from personas.planning.plan import too_short
from personas.pool import members
from personas.serving import outputs
from personas.stage import LATE_LABELS, STAGES
from personas.store import custom_models, libraries, results, tracking
from personas.store.run_folder import RunFolder
from personas.tasks.decision_rule import DecisionRule
from personas.training.context import Context
from personas.training.progress import Progress, in_effect
from personas.training.status import input_change

log = logging.getLogger(__name__)


@contextmanager
def start(
    engine: Engine,
    location: str,
    settings: Settings,
    given: Source | pd.DataFrame | None = None,
    models: Mapping[str, Any] | None = None,
    began: float | None = None,
) -> Iterator["Pipeline"]:
    """Claim a new or earlier run for these settings. What needs no Spark is checked first.

    Rows may be `given` in place of an input. A time limit counts from the monotonic time `began`.
    """
    began = began or time.monotonic()
    data, root = settings.data, absolute(location)
    if not (data.label or data.performance):
        raise SettingsError("name the column to predict with --label, or give --costs or --scores")
    custom = custom_models.gather(settings, models or {})
    members.check(custom.settings, custom.models)
    if settings.storage.catalog_schema:
        catalog.check_schema(settings.storage.catalog_schema)
    if settings.mlflow.experiment:
        tracking.check_server(settings.mlflow.experiment)
    if data.input:
        outputs.check_apart(data.input, root)
    with (
        RunFolder.for_training(location, custom.settings) as run,
        scratch_in(engine, run.scratch) as scratch,
    ):
        _refuse_if_too_short(engine, run)
        if given is None:
            check_label(settings)
        engine.prove_shared(scratch.folder)
        source = sources.from_pandas(given, scratch) if isinstance(given, pd.DataFrame) else given
        if data.input:
            outputs.check_not_a_run_table(run, data.input)
        outputs.adopt_catalog_tables(engine, run)
        custom.store(run)
        results.keep_earlier(run)
        yield Pipeline(engine, run, Progress(engine, run), source, began)


@contextmanager
def resume(engine: Engine, location: str, stage: str) -> Iterator["Pipeline"]:
    """Claim a run for one stage, under its stored settings."""
    with RunFolder.for_training(location) as run:
        progress = Progress(engine, run)
        progress.require(*(each for each in progress.inputs(stage) if not STAGES[each].part_of))
        if input_change(engine, run):
            log.warning("The input has changed since prepare; this goes on with the rows read then")
        engine.prove_shared(run.scratch)
        results.keep_earlier(run)
        yield Pipeline(engine, run, progress)


def check_label(settings: Settings) -> None:
    """Refuse a label that a text file's header lacks, before Spark has to start."""
    source = str(settings.data.input)
    if settings.data.label and (header := sources.peek_names(source, settings.csv)):
        names.require(settings.data.label, header, "--label")


def _refuse_if_too_short(engine: Engine, run: RunFolder) -> None:
    """Refuse a time limit that is too short for any model.

    This needs no Spark. A run that already has its plan for this limit goes on.
    """
    limit, location = run.settings.time_limit, run.settings.data.input
    if limit is None or limit == run.stages.get("plan", {}).get("settings", {}).get("time_limit"):
        return
    is_local = engine.would_start_locally  # only then are the cores known
    size = sources.size_of(location) if location and is_local and not run.stages else 0
    least = forecast.least_seconds(probe.pace(), is_local, size / 1e6 / threads.machine_cores())
    if limit < least:
        raise too_short(limit, least)


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    run: RunFolder
    progress: Progress
    source: Source | None = None  # the input, if it came from Python
    began: float = field(default_factory=time.monotonic)
    performed: list[str] = field(default_factory=list)

    def seconds_left(self) -> float:
        return (self.run.settings.time_limit or math.inf) - (time.monotonic() - self.began)

    def run_all(self) -> None:
        self.run_stage("prepare")  # it settles the kind of label, and so what the others read
        select, classes = self.run.settings.select, self.run.part("columns").get().classes
        DecisionRule().but(classes, select.positive, select.payoff)  # a refusal should not wait
        for name in self.progress.order()[1:]:
            self.run_stage(name)
            if name == "evaluate" and not self._has_time_for_report():
                log.warning("No time is left for the report; the same command, run again, adds it")
                break
        results.show_published(self.run)

    def run_command(self, name: str, force: bool = False, **options: Any) -> None:
        """Run a stage, after any that have no command of their own."""
        for earlier in self.progress.inputs(name):
            if STAGES[earlier].part_of:
                self.run_stage(earlier)
        self.run_stage(name, force, **options)

    def run_stage(self, name: str, force: bool = False, **options: Any) -> None:
        """Run a stage, unless it is current with the same `options` and is not forced."""
        stage, run, progress = STAGES[name], self.run, self.progress
        used = dict(options)
        if not stage.after:
            late_labels = self.engine.version(run.table(LATE_LABELS))
            used |= {"source": self._source_version(), "late_labels": late_labels}
        is_same = all(run.stages.get(name, {}).get(key) == value for key, value in used.items())
        if is_same and not force and not progress.fault(name):
            log.info(f"[{name}] is current")
            run.save()
            return
        progress.require(*progress.inputs(name))
        log.info(f"[{name}]")
        settings = in_effect(stage, run)
        inputs = {each: run.stages[each]["id"] for each in progress.inputs(name)}
        current = {
            each: run.stages[each]
            for each in takewhile(name.__ne__, STAGES)
            if not progress.fault(each)
        }
        start, origin = time.perf_counter(), files.stamp([inputs, settings])
        earlier = {} if force else run.stages.get(name, {})
        rows = run.stages.get("prepare", {}).get("usable_rows", 0)
        with (
            scratch_in(self.engine, run.scratch) as scratch,
            self.engine.heartbeat(),
            threads.for_rows(rows),
        ):
            context = Context(
                run, stage, scratch, origin, current, self.seconds_left, self.source, earlier
            )
            facts = stage.code.perform(context, **options)
        record = run.stages[name] = {
            "id": uuid.uuid4().hex,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": round(time.perf_counter() - start, 1),
            "settings": settings,
            "inputs": inputs,
            "tables": context.written_tables,
            "files": context.written_files,
            "libraries": libraries.installed(),
            **facts,
            **used,
        }
        progress.intact.add(record["id"])
        self.performed.append(name)
        run.save()
        log.info(f"{name} took {record['seconds']:.0f} s")

    def _has_time_for_report(self) -> bool:
        """Tell whether the time limit leaves room for the report.

        A command that has done nothing else always has room, or the report could never be added.
        """
        plan = self.run.plan
        return not (plan and self.performed) or plan["report_seconds"] <= self.seconds_left()

    def _source_version(self) -> str:
        location = str(self.run.settings.data.input)
        if self.source is None and (version := sources.version(self.engine, location)):
            return version
        source = self.source or sources.open_table(self.engine, location)
        return self.engine.fingerprint(source)
