"""`personas update`: a new model that also remembers some newly labelled rows."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from personas.errors import InputError, RunError, SettingsError
from personas.features.classes import positions_among
from personas.selection import remembering
from personas.selection.predictor import Predictor
from personas.selection.significance import is_real
from personas.spark import late_labels, samples, serving, sources
from personas.spark.frames import id_key, matrix, raw_column, raw_frame
from personas.spark.scratch import scratch_in
from personas.store import files, model_files, publishing, results
from personas.store.run_folder import RunFolder
from personas.tasks.examples import Examples, has_answer

log = logging.getLogger(__name__)

_MOST_ROWS = 500_000
_JUDGED_ROWS = 5_000


def update(spark: SparkSession, run: RunFolder, reading: RunFolder, location: str) -> str:
    """`reading` is the run with any overrides of how the source is read. Returns what happened."""
    manifest = model_files.manifest(run.models)
    old, record, parent = (
        model_files.load(manifest),
        model_files.record(manifest),
        model_files.version_of(manifest),
    )
    if not old.selector.space.task.has_predictions:
        raise SettingsError("update needs a run with a label, and this is a performance table")
    if old.selector.indexed.labels is None:
        raise RunError("update needs a model of this release; run personas index --force")
    rows, raw, keys = _labelled(spark, reading, old, location)
    fresh = ~remembering.is_known(old.selector, rows, keys)
    if not fresh.any():
        return f"Model {parent} has all {len(rows):,} of these rows already."
    rows, raw, keys, most = rows[fresh], raw[fresh], keys[fresh], run.settings.index.max_rows

    # A quarter of the unseen rows judge a trial that remembers only the others.
    is_unseen = (remembering.places_of(old.selector, keys) < 0) & model_files.may_be_new(
        manifest, keys
    )
    judges = is_unseen & (rows.block % 4 == 0) & (is_unseen.cumsum() <= 4 * _JUDGED_ROWS)
    is_worse, figures = False, ""
    if judges.any() and not judges.all():
        trial = replace(
            old, selector=remembering.remember(old.selector, rows[~judges], keys[~judges], most)
        )
        held = rows[judges]
        before, after = (
            each.losses(held.features, raw[judges], held.label) for each in (old, trial)
        )
        is_worse = is_real(
            after - before * (1 + run.settings.publish.tolerance),
            held,
            run.settings.select.confidence,
        )
        figures = f" On {len(held):,} of them, remembering the others took the loss from "
        figures += f"{held.mean(before):.5g} to {held.mean(after):.5g}."

    selector, recent = old.selector, np.flatnonzero(is_unseen)[: 4 * _JUDGED_ROWS]
    if len(recent):  # the old model meets these as the new one will meet the next
        served = old.serve(rows.features[recent], raw.iloc[recent])
        selector = remembering.recalibrate(
            selector, rows[recent], np.concatenate([each.estimate for each in served])
        )
    new = replace(old, selector=remembering.remember(selector, rows, keys, most))
    facts = {
        key: record[key] for key in ("target", "loss", "validation_error", "index", "settings")
    }
    origin = files.stamp([manifest.digest, keys.tolist(), rows.label.tolist()])
    learnt = model_files.learnt_with(manifest, keys)
    version = model_files.save(
        run.models, new, learnt, facts | {"origin": origin, "parent": parent}
    )
    results.inherit(run, parent, version)
    said = f"Model {version} is model {parent} with {len(rows):,} new or corrected rows.{figures}"
    if is_worse:
        return f"{said} That is worse beyond the noise, so it is kept but not published."
    run.check_claim()
    publishing.publish(run, version)
    return f"{said} It is published."


def _labelled(
    spark: SparkSession, run: RunFolder, predictor: Predictor, location: str
) -> tuple[Examples, pd.DataFrame, np.ndarray]:
    """Those that the pool answers, in a random order, with their raw columns and keys."""
    inputs, task = predictor.inputs, predictor.selector.space.task
    with scratch_in(run.scratch) as scratch, sources.unchanged(location):
        source = sources.open_source(
            spark, location, serving.csv_settings(run, inputs), scratch.stash
        )
        labelled = scratch.stash(
            late_labels.labelled_rows(source, inputs, run.settings, scratch.stash).where(
                F.col("weight") > 0
            )
        )
        columns = (
            "features",
            "label",
            "weight",
            raw_column(labelled).alias("raw"),
            id_key().alias("key"),
        )
        table = samples.sample(
            labelled.select("row_id", *columns), _MOST_ROWS, len(inputs.encoding.features)
        )
        if not (total := labelled.count()):
            raise InputError(f"no row of {location} has a value for {run.settings.data.label!r}")
    features, raw, keys, label = (
        matrix(table["features"]),
        raw_frame(table),
        table["key"].to_numpy(),
        table["label"].to_numpy(),
    )
    label = positions_among(label, inputs.classes).astype(float) if inputs.classes else label
    predictions = predictor.pool.predict(features, raw)
    usable = has_answer(predictions).any(axis=1) & (
        label >= (0 if inputs.classes else task.loss.lowest)
    )
    if usable.sum() < total:
        log.warning(
            f"Left out {total - usable.sum():,} of {total:,} rows: they are beyond the most that "
            "one update takes, have no prediction, or have a label that the model cannot give"
        )
    if not usable.any():
        raise InputError("no row can be learnt from; check the label and the prediction columns")
    twins = pd.util.hash_pandas_object(pd.DataFrame(features), index=False).to_numpy()
    parts = {"fold": keys * 0, "block": twins, "weight": table["weight"].to_numpy()}
    rows = task.examples(
        features[usable],
        predictions[usable],
        label[usable],
        **{name: each[usable] for name, each in parts.items()},
    )
    return rows, raw[usable], keys[usable]
