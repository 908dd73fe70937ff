"""Run the stages: read each one's inputs from the run folder, and store what it returns."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from personas import publishing
from personas.config import Settings
from personas.errors import SettingsError
from personas.method import members, names
from personas.method.inputs import InputRecord
from personas.method.predictor import Predictor
from personas.progress import STEPS, Facts, Outputs, Progress
from personas.stages import (
    curve,
    evaluate,
    exhibits,
    fit,
    index,
    normalize,
    pairs,
    personas,
    prepare,
    rivals,
    score,
    train,
)
from personas.stages import select as selection
from personas.stages.examples import in_split
from personas.stages.frames import collect
from personas.status import input_change
from personas.storage import (
    catalog,
    files,
    model_files,
    outputs,
    own_models,
    session,
    sources,
    tables,
    tracking,
)
from personas.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


@contextmanager
def start(
    location: str,
    settings: Settings,
    frame: DataFrame | pd.DataFrame | None = None,
    models: Mapping[str, Any] | None = None,
) -> Iterator["Pipeline"]:
    """Claim a new or earlier run for these settings. What needs no Spark is checked first."""
    data, root = settings.data, files.absolute(location)
    if not (data.label or data.performance):
        raise SettingsError("name the column to predict with --label, or give --costs or --scores")
    brought = own_models.bring(settings, models or {})
    members.to_fit(brought.settings, brought.models)
    if settings.storage.catalog_schema:
        catalog.check_schema(settings.storage.catalog_schema)
    if settings.mlflow.experiment:
        tracking.require_mlflow()
    if data.input:
        outputs.check_apart(data.input, root)
    with RunFolder.for_training(location, brought.settings) as run, run.scratch() as scratch:
        source = None
        if frame is None:
            spark = session_for(settings, root)
        elif isinstance(frame, pd.DataFrame):
            spark = session.find_or_start(0, [root])
            source = sources.from_stored(sources.from_pandas(spark, frame, scratch))
        else:
            spark, source = frame.sparkSession, sources.from_frame(frame)
        if data.input:
            outputs.check_not_a_run_table(run, data.input)
        outputs.adopt_catalog_tables(spark, run)
        brought.store(run)
        yield Pipeline(spark, run, Progress(run), source)


@contextmanager
def resume(location: str, stage: str) -> Iterator["Pipeline"]:
    """Claim a run for one stage, under its stored settings."""
    with RunFolder.for_training(location) as run:
        progress = Progress(run)
        progress.require(*(step for step in STEPS[stage].after if not STEPS[step].command))
        if input_change(run):
            log.warning("The input has changed since prepare; this goes on with the rows read then")
        spark = session.find_or_start(sources.size_of(run.table("rows")), [run.root])
        yield Pipeline(spark, run, progress)


def session_for(settings: Settings, *locations: str) -> SparkSession:
    source = str(settings.data.input)
    if settings.data.label and (header := sources.peek_names(source, settings.csv)):
        names.require(settings.data.label, header, "--label")
    return session.find_or_start(sources.size_of(source), [source, *locations])


@dataclass(frozen=True)
class Pipeline:
    spark: SparkSession
    run: RunFolder
    progress: Progress
    source: sources.Source | None = None  # the input, if it came from Python

    def run_all(self) -> None:
        for name, step in STEPS.items():
            if not step.on_request:
                self.run_step(name)

    def run_step(self, name: str, force: bool = False, **options: Any) -> None:
        """Skipped if it is current, with the same `options`, unless forced."""
        record = self.run.stages.get(name, {})
        if name == "prepare":
            options["source"] = self._source_version()
        is_same = all(record.get(key) == value for key, value in options.items())
        if is_same and not force and not self.progress.fault(name):
            log.info(f"[{name}] is current")
            self.run.save()
            return
        work = partial(getattr(self, f"_{name}"), **options)
        self.progress.perform(self.spark, name, lambda out: work(out) | options)

    def table(self, name: str) -> DataFrame:
        return tables.read(self.spark, self.run.table(name))

    def small_table(self, name: str) -> pd.DataFrame:
        return collect(self.table(name)).to_pandas()

    def _source_version(self) -> str:
        if self.source is not None:
            return sources.fingerprint(self.source)
        location = str(self.run.settings.data.input)
        return sources.version(location) or sources.fingerprint(
            sources.from_stored(sources.table(self.spark, location))
        )

    @property
    def _record(self) -> InputRecord:
        return InputRecord.model_validate_json(self.run.part("columns").get())

    @property
    def _width(self) -> int:
        return int(self.run.stages["prepare"]["features"])

    @property
    def _model(self) -> files.StoredFile:
        return model_files.manifest(self.run.models, self.run.stages["index"]["model"])

    def _rows_in(self, split: str) -> int:
        return int(self.run.stages["prepare"]["splits"][split])

    def _prepare(self, out: Outputs, source: str) -> Facts:
        settings, location = self.run.settings, self.run.settings.data.input
        with self.run.scratch() as scratch:
            with sources.unchanged(location):
                read = self.source or sources.open_source(
                    self.spark, str(location), settings.csv, scratch.stash
                )
                prepared = prepare.prepare(read, settings, scratch.stash)
            out.table("rows", prepared.rows)
            skipped = self.run.table("skipped_lines")
            if (lines := read.lines_to_keep(skipped)) is not None:
                out.table("skipped_lines", lines)
                log.info(f"Skipped lines are in the Delta table {skipped}")
        out.part("columns", prepared.record.model_dump_json())
        out.part("wording", prepared.wording)
        out.part("holdout", prepared.holdout)
        return prepared.facts

    def _fit(self, out: Outputs) -> Facts:
        settings, record, rows = self.run.settings, self._record, self.table("rows")
        models = own_models.stored(self.run)
        grid = members.to_fit(settings, models, record.encoding)
        learnt_from = out.part(
            "pool_rows", fit.pool_rows(rows, record.encoding.level_counts, settings)
        )
        fitted = fit.fit(rows, learnt_from, grid, members.given(settings, models, record), settings)
        chosen = list(map(json.dumps, fitted.parameters.values()))
        out.table("regressors", fitted.summary.assign(parameters=chosen))
        out.part("pool", fitted.pool)
        out.part("fold_pools", fitted.fold_pools)
        return {
            "regressors": len(chosen),
            "parameters": fitted.parameters,
            "microseconds": fitted.summary.set_index("algorithm")["microseconds"].to_dict(),
            "left_out": fitted.failures,
        }

    def _score(self, out: Outputs) -> Facts:
        pool, costs = self.run.part("pool"), bool(self.run.settings.data.performance)
        errors = out.table(
            "errors", score.score(self.table("rows"), pool, self.run.part("fold_pools"), costs)
        )
        expected = sum(map(self._rows_in, ("train", "validation", "test")))
        if not pool.get().given:
            return {"rows": expected}
        facts = score.review(errors, pool.get().given, costs)
        if lost := expected - facts["rows"]:
            log.warning(f"Left out {lost:,} rows for which no model has a prediction")
        return facts | {"rows_without_predictions": lost}

    def _normalize(self, out: Outputs) -> Facts:
        settings = self.run.settings
        costs = bool(settings.data.performance)
        out.table(
            "performance", normalize.normalize(self.table("errors"), settings.normalize, costs)
        )
        return {}

    def _pairs(self, out: Outputs) -> Facts:
        settings = self.run.settings
        features = in_split(self.table("errors"), "train").select("row_id", "features")
        rows = features.join(in_split(self.table("performance"), "train"), "row_id", "inner")
        with self.run.scratch() as scratch:
            made, facts = pairs.make_pairs(
                rows, self._rows_in("train"), settings.pairs, settings.seed, scratch.stash
            )
            out.table("pairs", made)
        return facts

    def _train(self, out: Outputs) -> Facts:
        checkpoints = f"{self.run.work}/checkpoints"
        with self.run.scratch() as scratch:
            space, facts = train.train(
                self.table("errors"),
                self.table("performance"),
                self.table("pairs"),
                self.run.stages["pairs"],
                self._width,
                self.run.settings,
                scratch,
                files.Slot(f"{checkpoints}/{self.progress.origin('train')}"),
            )
        out.part("space", space)
        files.remove(checkpoints)
        return facts

    def _index(self, out: Outputs) -> Facts:
        settings, errors, space = self.run.settings, self.table("errors"), self.run.part("space")
        embeddings = out.table("embeddings", index.embed(errors, space))
        costs = settings.select.costs or self.run.stages["fit"]["microseconds"]
        record, pool = self._record, self.run.part("pool").get()
        selector, facts = index.build_selector(
            embeddings,
            self._rows_in("train"),
            errors,
            space.get(),
            costs,
            record.encoding,
            settings,
        )
        if settings.data.performance:  # new rows come without costs
            record = record.model_copy(update={"raw": ()})
        predictor, holdout = Predictor(record, pool, selector), self.run.part("holdout").get()
        missed = holdout.errors(predictor)
        described = {
            "origin": self.progress.origin("index"),
            "target": names.fold(
                settings.data.label or ("-costs" if settings.data.costs else "-scores")
            ),
            "validation_error": missed.mean(),
            "index": facts,
            "settings": settings.model_dump(mode="json"),
        }
        learnt = index.lowest_keys(self.table("rows"), model_files.LEARNT_KEYS)
        version = model_files.save(self.run.models, predictor, learnt, described)
        for file in model_files.all_files(model_files.manifest(self.run.models, version)):
            out.note(file)
        outcome = publishing.publish_unless_worse(self.run, version, holdout, missed)
        return {"model": version, "fell_back": selector.policy.pick is None, **outcome, **facts}

    def _select(self, out: Outputs, all_predictions: bool = False) -> Facts:
        rows, passed = in_split(self.table("rows"), "test"), selection.id_column(self._record)
        out.table("selections", selection.select(rows, self._model, passed, all_predictions))
        return {"rows": self._rows_in("test"), "all_predictions": all_predictions}

    def _rivals(self, out: Outputs) -> Facts:
        parameters = self.run.stages["fit"]["parameters"].get("catboost", {})
        with self.run.scratch() as scratch:
            pool_rows = self.run.part("pool_rows").get()
            answers = rivals.rival_answers(
                self.table("errors"), pool_rows, parameters, self.run.settings, scratch.share
            )
            out.table("rivals", answers)
        return {}

    def _evaluate(self, out: Outputs) -> Facts:
        errors, chosen, model = self.table("errors"), self.table("selections"), self._model
        result = evaluate.evaluate(errors, chosen, self.table("rivals"), model, self.run.settings)
        wording = self.run.part("wording").get()
        found = personas.persona_table(errors, chosen, model_files.load(model), wording)
        out.table("metrics", result.metrics)
        out.table("pick_shares", result.pick_shares)
        out.table("ranks", result.ranks)
        out.table("personas", found)
        return {"verdict": result.verdict, "personas": len(found)}

    def _curve(self, out: Outputs) -> Facts:
        grid = members.to_fit(self.run.settings, own_models.stored(self.run), self._record.encoding)
        chosen = self.run.stages["fit"]["parameters"]
        if not (tuned := [each for each in grid if chosen.get(each.algorithm) == each.parameters]):
            raise SettingsError("this run fits no regressor, so it has no learning curve")
        with self.run.scratch() as scratch:
            pool_rows = self.run.part("pool_rows").get()
            points = curve.learning_curve(self.table("rows"), pool_rows, tuned, scratch.share)
        out.table("learning_curve", points)
        return {"pool_rows": len(pool_rows.label)}

    def _report(self, out: Outputs) -> Facts:
        from personas.report.page import render  # matplotlib is slow to import

        has_curve = not self.progress.fault("curve")
        stages = {name: self.run.stages[name] for name in STEPS if not self.progress.fault(name)}
        shown = exhibits.gather(self.table, model_files.load(self._model), has_curve)
        page = render(shown, stages, self.run.settings)
        out.withdraw()
        out.note(files.StoredFile.create(self.run.report, page.encode()))
        log.info(f"The report is {self.run.report}")
        if not self.run.settings.mlflow.experiment:
            return {}
        tags = {"personas.run": self.run.root, "personas.model": stages["index"]["model"]}
        return {"mlflow_run": tracking.log_run(self.run.settings, shown.metrics, page, tags)}
