"""Explain why one of the run's rows, or a new one, gets its algorithm from a model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from personas.errors import InputError
from personas.features.decoding import Decoder
from personas.features.inputs import InputRecord
from personas.filesystem.files import StoredFile
from personas.ingest import names
from personas.model.explaining import Case, Row
from personas.model.explanation import Explanation
from personas.model.predictor import Predictor
from personas.spark import tables
from personas.spark.frames import collect, matrix, raw_column, raw_frame
from personas.spark.ingest import identity, sources
from personas.spark.ingest.identity import row_key
from personas.spark.scratch import scratch_in
from personas.spark.serving import batch
from personas.spark.stages.select import new_rows
from personas.spark.training.pool_rows import HELD
from personas.store import model_files, results
from personas.store.run_folder import RunFolder

_NEIGHBOURS = 5


def explain(
    spark: SparkSession, run: RunFolder, model: StoredFile, row_id: object, source: Any = None
) -> Explanation:
    """`source` is a location or a DataFrame."""
    predictor, version = model_files.load(model), model_files.version_of(model)
    rows, stored = tables.read(spark, run.table("rows")), run.part("decoder").get()
    decoder = predictor.decoder or Decoder(predictor.inputs.encoding, stored.spellings)
    if source is None:
        row = _row_of_the_run(rows, run, predictor, str(row_id))
        if predictor.measured and row.split in HELD:  # it would be its own nearest neighbour
            predictor = predictor.as_measured()
    else:
        row = _new_row(spark, run, predictor.inputs, source, str(row_id))

    case = Case(replace(predictor, decoder=decoder), row)
    near = _neighbours(rows, case, predictor.inputs)
    features = (
        matrix(near["features"]) if len(near) else np.empty((0, len(stored.encoding.features)))
    )
    known = near.select(["row_id", "key", "label"]).to_pandas()
    description = _description(spark, run, version, predictor, int(case.chosen["persona"]))
    return case.explained(version, description, known, stored.recoded(features, decoder.encoding))


def _row_of_the_run(rows: DataFrame, run: RunFolder, predictor: Predictor, row_id: str) -> Row:
    matching = rows.where(F.col("row_id").cast("string") == row_id)
    row = collect(
        matching.select(
            "split",
            "features",
            raw_column(rows).alias("raw"),
            row_key(predictor.inputs).alias("key"),
        )
    )
    if len(row) == 0:
        raise InputError(
            f"the run has no row with the id {row_id!r}; ids are in its table rows, "
            "and --input names a table of new ones"
        )
    # The rows may have been prepared again since this model was trained.
    features = run.part("decoder").get().recoded(matrix(row["features"]), predictor.inputs.encoding)
    now = {column.name: column.slot for column in run.part("columns").get().raw}
    given, raw = raw_frame(row), pd.DataFrame(index=range(1))
    for column in (
        each for model in predictor.pool.models.values() for each in getattr(model, "columns", ())
    ):
        slot = now.get(names.find(column.name, list(now)) or "")
        raw[column.slot] = given[slot] if slot else np.nan
    return Row(row_id, row["split"][0].as_py(), row["key"][0].as_py(), features, raw)


def _new_row(
    spark: SparkSession, run: RunFolder, inputs: InputRecord, source: Any, row_id: str
) -> Row:
    with scratch_in(run.serving_scratch()) as scratch:
        if isinstance(source, str):
            opened = sources.open_source(
                spark, source, batch.csv_settings(run, inputs), scratch.stash
            )
        elif isinstance(source, pd.DataFrame):
            opened = sources.from_stored(sources.from_pandas(spark, source, scratch))
        else:
            opened = sources.from_frame(source)
        rows, _ = new_rows(opened, inputs, [], run.settings, scratch.stash)
        matching = rows.where(identity.id_text(F.col("row_id")) == identity.id_text(F.lit(row_id)))
        row = collect(matching.select("features", raw_column(rows).alias("raw")))
    if len(row) == 0:
        raise InputError(
            f"the input has no row with the id {row_id!r}; a selection has it as row_id"
        )
    return Row(row_id, "new", None, matrix(row["features"]), raw_frame(row))


def _neighbours(rows: DataFrame, case: Case, record: InputRecord) -> pa.Table:
    """Return the nearest few, in order. Those that the run no longer has are passed over."""
    others = [key for key in case.keys.tolist() if key != case.row.key]
    keyed = rows.select("row_id", row_key(record).alias("key"), "label", "features")
    near = collect(keyed.where(F.col("key").isin(others)))
    return near.take(case.keys.get_indexer(near["key"].to_numpy()).argsort()[:_NEIGHBOURS])


def _description(
    spark: SparkSession, run: RunFolder, version: str, predictor: Predictor, persona: int
) -> str:
    if known := (results.verdict(run, version) or {}).get("descriptions"):
        return str(known[persona])
    if predictor.decoder and (personas := predictor.selector.personas):
        return personas.descriptions[persona].text(predictor.decoder) or "no simple rule"
    if "evaluate" in run.stages and run.stages.get("index", {}).get("model") == version:
        table = tables.read(spark, run.table("personas"))
        return str(table.where(F.col("persona") == persona).select("description").collect()[0][0])
    return "its description was not kept"
