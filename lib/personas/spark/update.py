"""`personas update`: a new model that also remembers some newly labelled rows."""

import logging

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from personas.errors import InputError, RunError, SettingsError
from personas.features.classes import positions_among
from personas.selection import remembering
from personas.selection.predictor import Predictor
from personas.selection.remembering import Late
from personas.spark import late_labels, samples, serving, sources
from personas.spark.frames import id_key, matrix, raw_column, raw_frame
from personas.spark.scratch import scratch_in
from personas.store import files, model_files, publishing, results
from personas.store.files import StoredFile
from personas.store.run_folder import RunFolder

log = logging.getLogger(__name__)

_MOST_ROWS = 500_000
_INHERITED = ("target", "loss", "validation_error", "index", "settings")


def update(spark: SparkSession, run: RunFolder, reading: RunFolder, location: str) -> str:
    """`reading` is the run with any overrides of how the source is read. Returns what happened."""
    manifest = model_files.manifest(run.models)
    old, parent = model_files.load(manifest), model_files.version_of(manifest)
    if not old.selector.space.task.has_predictions:
        raise SettingsError("update needs a run with a label, and this is a performance table")
    if old.selector.indexed.labels is None:
        raise RunError("update needs a model of this release; run personas index --force")
    given = _labelled(spark, reading, old, location)
    if not len(late := given[~remembering.is_known(old.selector, given.rows, given.keys)]):
        return f"Model {parent} has all {len(given):,} of these rows already."

    updated = remembering.updated(
        old, late, model_files.may_be_new(manifest, late.keys), run.settings
    )
    version = _save(run, manifest, updated.predictor, late)
    said = f"Model {version} is model {parent} with {len(late):,} new or corrected rows."
    said += updated.trial
    if updated.is_worse:
        return f"{said} That is worse beyond the noise, so it is kept but not published."
    run.check_claim()
    publishing.publish(run, version)
    return f"{said} It is published."


def _save(run: RunFolder, parent: StoredFile, predictor: Predictor, late: Late) -> str:
    record, name = model_files.record(parent), model_files.version_of(parent)
    facts = {key: record[key] for key in _INHERITED} | {"parent": name}
    facts["origin"] = files.stamp([parent.digest, late.keys.tolist(), late.rows.label.tolist()])
    version = model_files.save(
        run.models, predictor, model_files.learnt_with(parent, late.keys), facts
    )
    results.inherit(run, name, version)
    return version


def _labelled(spark: SparkSession, run: RunFolder, predictor: Predictor, location: str) -> Late:
    """Those that can be learnt from, in a random order."""
    inputs, task = predictor.inputs, predictor.selector.space.task
    with scratch_in(run.scratch) as scratch, sources.unchanged(location):
        source = sources.open_source(
            spark, location, serving.csv_settings(run, inputs), scratch.stash
        )
        rows = late_labels.labelled_rows(source, inputs, run.settings, scratch.stash)
        rows = scratch.stash(rows.where(F.col("weight") > 0))
        if not (total := rows.count()):
            raise InputError(f"no row of {location} has a value for {run.settings.data.label!r}")
        rows = rows.withColumns({"raw": raw_column(rows), "key": id_key()})
        table = samples.sample(rows, _MOST_ROWS, len(inputs.encoding.features))

    features, raw, label = matrix(table["features"]), raw_frame(table), table["label"].to_numpy()
    if inputs.classes:
        label = positions_among(label, inputs.classes).astype(float)
    late = Late.of(
        predictor, features, raw, label, table["weight"].to_numpy(), table["key"].to_numpy()
    )
    is_usable = late.rows.answered.any(axis=1) & (
        label >= (0 if inputs.classes else task.loss.lowest)
    )
    if not is_usable.any():
        raise InputError("no row can be learnt from; check the label and the prediction columns")
    if left_out := total - is_usable.sum():
        log.warning(
            f"Left out {left_out:,} of {total:,} rows: they are beyond the most that one update "
            "takes, have no prediction, or have a label that the model cannot give"
        )
    return late[is_usable]
