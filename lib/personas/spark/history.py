"""How the batches in a table of selections have fared, and any challenger beside them."""

import logging
from dataclasses import dataclass, field

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from personas.analysis import challenger, hindsight
from personas.config import Settings
from personas.errors import InputError, SettingsError
from personas.selection.methods import method_for
from personas.spark import late_labels, outputs, sources, tables
from personas.spark.frames import collect, id_key
from personas.spark.scratch import scratch_in
from personas.spark.serving import csv_settings
from personas.spark.splits import HASH_BLOCKS
from personas.store import catalog, model_files
from personas.store.run_folder import RunFolder
from personas.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged:
    figures: pd.DataFrame  # a row for each model and batch
    challenges: list[str] = field(default_factory=list)  # a sentence for each challenger


def published_task(run: RunFolder) -> Task:
    published = model_files.manifest(run.models)
    settings = Settings(loss=model_files.record(published).get("loss"))
    return method_for(settings, model_files.inputs(published).classes).task


def check_selections(spark: SparkSession, selections: str) -> None:
    if not tables.is_table(selections):
        raise InputError(f"there is no table at {selections}; give the --output of a select")
    outputs.existing_columns(spark, selections, outputs.SELECTION_COLUMNS, "selections")


def drift_of(spark: SparkSession, selections: str) -> pd.DataFrame:
    check_selections(spark, selections)
    return collect(tables.read(spark, catalog.beside(selections, "drift"))).to_pandas()


def judge(spark: SparkSession, run: RunFolder, selections: str, labels: str) -> Judged:
    if run.settings.data.performance:
        raise SettingsError("--labels needs a run with a label, and this is a performance table")
    check_selections(spark, selections)
    inputs, task = model_files.inputs(model_files.manifest(run.models)), published_task(run)
    standings = {
        version: model_files.record(model_files.manifest(run.models, version))["standing"]
        for version in model_files.versions(run.models)
    }
    with scratch_in(run.serving_scratch()) as scratch:
        source = sources.open_source(spark, labels, csv_settings(run, inputs), scratch.stash)
        known = late_labels.read_labels(source, inputs, run.settings, scratch.stash)
        served, stray = late_labels.measured(tables.read(spark, selections), known, standings, task)
        if not (figures := _summed(served))["labelled"].any():
            raise InputError(
                "no id of the labels is among the selections; check that they are spelt alike"
            )
        if stray:
            log.warning(f"{stray:,} labels have an id that is not among the selections")
        if not tables.is_table(beside := catalog.beside(selections, "shadow")):
            return Judged(figures.reset_index())
        shadow, _ = late_labels.measured(tables.read(spark, beside), known, standings, task)
        paired = _paired(served, shadow := scratch.stash(shadow))
        challengers = _summed(shadow).join(challenger.by_batch(paired, _keys(shadow)))
    both = pd.concat([figures.assign(shadow=False), challengers.assign(shadow=True)]).reset_index()
    return Judged(both, challenger.verdicts(paired, task.heading))


def _keys(measured: DataFrame) -> list[str]:
    return [name for name in ("model", "batch") if name in measured.columns]


def _summed(measured: DataFrame) -> pd.DataFrame:
    keys = _keys(measured)
    sums = measured.groupBy(*keys).agg(*(F.sum(name).alias(name) for name in hindsight.SUMS))
    return hindsight.summarised(collect(sums).to_pandas().set_index(keys).sort_index())


def _paired(served: DataFrame, shadow: DataFrame) -> pd.DataFrame:
    """On the labelled rows that both answered: sums by challenger, batch and block."""
    ours, theirs = (each.where(F.col("loss_weight") > 0) for each in (served, shadow))
    same_row: list[str] = [
        name for name in ("row_id", "batch") if name in served.columns and name in theirs.columns
    ]
    both = theirs.join(ours.select(*same_row, F.col("loss").alias("served")), same_row, "inner")
    sums = both.groupBy(*_keys(shadow), F.pmod(id_key(), F.lit(HASH_BLOCKS)).alias("block")).agg(
        *(F.sum(name).alias(name) for name in ("rows", "loss", "served", "loss_weight"))
    )
    return collect(sums).to_pandas()
