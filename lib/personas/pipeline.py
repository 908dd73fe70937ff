"""Run the stages: read each one's inputs from the run folder, and store what it returns."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from personas import progress
from personas.method.inputs import InputRecord
from personas.method.predictor import Predictor
from personas.stages import evaluate, fit, index, normalize, pairs, prepare, rivals, score, train
from personas.stages import select as selection
from personas.stages.examples import in_split
from personas.storage import files, model_files, outputs, sources, tables
from personas.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

Facts = dict[str, Any]


@dataclass(frozen=True)
class Pipeline:
    spark: SparkSession
    run: RunFolder

    def run_all(self) -> None:
        """Every stage that is not current."""
        for name in progress.STEPS:
            if progress.is_current(self.run, name) and not self._source_changed(name):
                log.info(f"[{name}] is current")
            else:
                self._perform(name)
        self.run.save()

    def run_stage(self, name: str) -> None:
        if name == "evaluate" and not progress.is_current(self.run, "rivals"):
            progress.require(self.run, "select")
            self._perform("rivals")
        self._perform(name)

    def select_test_rows(self, all_predictions: bool) -> None:
        progress.perform(self.run, "select", partial(self._select, all_predictions))

    def select_new_rows(
        self, location: str, output: str, keep: Sequence[str], all_predictions: bool
    ) -> None:
        model = model_files.current(self.run.models)
        record = model_files.load(model).inputs
        outputs.check_selection_table(self.spark, output)
        with self.run.scratch() as scratch:
            source = sources.open_source(self.spark, location, self.run.settings.csv, scratch.stash)
            rows, passed = selection.new_rows(
                source, record, keep, self.run.settings, scratch.stash
            )
            written = tables.write(selection.select(rows, model, passed, all_predictions), output)
            self._keep_skipped_lines(source, f"{output}/_skipped_lines")
        log.info(f"Wrote {written.count():,} selections to {output}")

    def table(self, name: str) -> DataFrame:
        return tables.read(self.spark, self.run.table(name))

    def _perform(self, name: str) -> None:
        work: Callable[[], Facts] = getattr(self, f"_{name}")
        progress.perform(self.run, name, work)

    def _write(self, step: str, name: str, frame: DataFrame | pd.DataFrame) -> DataFrame:
        progress.withdraw(self.run, step)
        if isinstance(frame, pd.DataFrame):
            frame = tables.from_pandas(self.spark, frame)
        return tables.write(frame, self.run.table(name))

    def _source_version(self) -> str:
        return progress.digest(sources.list_files(str(self.run.settings.data.input)))

    def _source_changed(self, name: str) -> bool:
        return name == "prepare" and self.run.stages[name]["source"] != self._source_version()

    def _keep_skipped_lines(self, source: sources.Source, location: str) -> None:
        if source.set_aside is not None and (source.skipped or tables.is_table(location)):
            tables.write(source.set_aside, location)
            log.info(f"Skipped lines are in the Delta table {location}")

    @property
    def _record(self) -> InputRecord:
        return InputRecord.model_validate_json(self.run.part("columns").get())

    @property
    def _width(self) -> int:
        return int(self.run.stages["prepare"]["features"])

    def _rows_in(self, split: str) -> int:
        return int(self.run.stages["prepare"]["splits"][split])

    def _prepare(self) -> Facts:
        settings, version = self.run.settings, self._source_version()
        with self.run.claimed(), self.run.scratch() as scratch:
            location = str(settings.data.input)
            source = sources.open_source(self.spark, location, settings.csv, scratch.stash)
            prepared = prepare.prepare(source, settings, scratch.stash)
            self._write("prepare", "rows", prepared.rows)
            self._keep_skipped_lines(source, self.run.table("skipped_lines"))
        self.run.put("columns", prepared.record.model_dump_json())
        return {"source": version, **prepared.facts}

    def _fit(self) -> Facts:
        settings, levels = self.run.settings, self._record.encoding.level_counts
        rows = fit.pool_rows(self.table("rows"), levels, settings.pool.folds, settings.seed)
        pool, searches = fit.fit(self.spark, self.run.put("pool_rows", rows), settings.pool)
        costs = pool.microseconds_a_row(rows.features)
        chosen = {search.candidate.algorithm: search.candidate.parameters for search in searches}
        summary = {
            "algorithm": pool.names,
            "r2": [search.r2 for search in searches],
            "mae": [search.mae for search in searches],
            "parameters": list(map(json.dumps, chosen.values())),
            "microseconds": list(costs.values()),
        }
        self._write("fit", "regressors", pd.DataFrame(summary))
        self.run.put("pool", pool)
        return {"parameters": chosen, "microseconds": costs}

    def _score(self) -> Facts:
        self._write("score", "errors", score.score(self.table("rows"), self.run.part("pool")))
        return {}

    def _normalize(self) -> Facts:
        performance = normalize.normalize(self.table("errors"), self.run.settings.normalize)
        self._write("normalize", "performance", performance)
        return {}

    def _pairs(self) -> Facts:
        settings = self.run.settings
        features = in_split(self.table("errors"), "train").select("row_id", "features")
        rows = features.join(in_split(self.table("performance"), "train"), "row_id", "inner")
        with self.run.scratch() as scratch:
            made, facts = pairs.make_pairs(
                rows, self._rows_in("train"), settings.pairs, settings.seed, scratch.stash
            )
            self._write("pairs", "pairs", made)
        return facts

    def _train(self) -> Facts:
        with self.run.scratch() as scratch:
            space, facts = train.train(
                self.table("errors"),
                self.table("performance"),
                self.table("pairs"),
                self.run.stages["pairs"],
                self._width,
                self.run.settings,
                scratch,
            )
        progress.withdraw(self.run, "train")
        self.run.put("space", space)
        return facts

    def _index(self) -> Facts:
        settings, errors, space = self.run.settings, self.table("errors"), self.run.part("space")
        embeddings = self._write("index", "embeddings", index.embed(errors, space))
        costs = settings.select.costs or self.run.stages["fit"]["microseconds"]
        selector, facts = index.build_selector(
            embeddings, self._rows_in("train"), errors, space.get(), costs, self._width, settings
        )
        predictor = Predictor(self._record, self.run.part("pool").get(), selector)
        version = model_files.publish(self.run.models, predictor, settings, {"index": facts})
        return {"model": version, "fell_back": selector.policy.pick is None, **facts}

    def _model(self) -> files.StoredFile:
        return model_files.manifest(self.run.models, self.run.stages["index"]["model"])

    def _select(self, all_predictions: bool = False) -> Facts:
        rows = in_split(self.table("rows"), "test").select("row_id", "features")
        passed = selection.id_column(self._record)
        chosen = selection.select(rows, self._model(), passed, all_predictions)
        self._write("select", "selections", chosen)
        return {}

    def _rivals(self) -> Facts:
        parameters = self.run.stages["fit"]["parameters"].get("catboost", {})
        with self.run.scratch() as scratch:
            answers = rivals.rival_answers(
                self.table("errors"),
                self.run.part("pool_rows").get(),
                parameters,
                self.run.settings,
                scratch.share,
            )
            self._write("rivals", "rivals", answers)
        return {}

    def _evaluate(self) -> Facts:
        errors = self.table("errors")
        result = evaluate.evaluate(
            errors, self.table("selections"), self.table("rivals"), self._model(), self.run.settings
        )
        self._write("evaluate", "metrics", result.metrics)
        self._write("evaluate", "pick_shares", result.pick_shares)
        self._write("evaluate", "ranks", evaluate.rank_shares(errors, self._rows_in("test")))
        return {"verdict": result.verdict}
