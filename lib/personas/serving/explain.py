"""Explain how one of the run's rows, or a new one, gets its answer from a model.

A row of the run is read without Spark, unless the run's tables are in a catalog or on HDFS.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import Engine
from personas.errors import InputError
from personas.features.decoding import Decoder
from personas.features.inputs import InputRecord
from personas.features.rows import inputs_of, raw_of
from personas.filesystem.files import StoredFile
from personas.ingest import ids, names, sources
from personas.ingest.packing import matrix
from personas.ingest.schema import plain
from personas.ingest.source import Source
from personas.model.explaining import Case, Row
from personas.model.explanation import Explanation
from personas.model.predictor import Predictor
from personas.routing.limits import Limits
from personas.serving.selecting import NewRows
from personas.serving.workspace import serving_scratch
from personas.store import model_files, results
from personas.store.run_folder import RunFolder
from personas.tasks.splits import HELD

_NEIGHBOURS = 5


def explain(
    engine: Engine,
    run: RunFolder,
    model: StoredFile,
    row_id: object,
    source: str | Source | pd.DataFrame | None = None,
) -> Explanation:
    """Explain a row of the `source`, or without one, of the run."""
    predictor, version = model_files.load(model), model_files.version_of(model)
    stored = run.part("decoder").get()
    decoder = predictor.decoder or Decoder(predictor.inputs.encoding, stored.spellings)
    if source is None:
        row = _row_of_the_run(engine, run, predictor, str(row_id))
        if predictor.measured and row.split in HELD:  # it would be its own nearest neighbour
            predictor = predictor.as_measured()
    else:
        inputs = predictor.inputs.with_cells()
        if isinstance(source, pd.DataFrame):
            features, raw = _in_memory(run, inputs, source, str(row_id))
        else:
            features, raw = _in_source(engine, run, inputs, source, str(row_id))
        row = Row(str(row_id), "new", None, features, raw)

    limits = Limits()
    if predictor.selector.space.task.has_predictions and predictor.selector.monitor:
        limits = Limits(reasons=len(predictor.inputs.sources), attribution=predictor.attribution)
    case = Case(
        replace(predictor, decoder=decoder, limits=limits), row, run.settings.data.label or ""
    )
    near = _neighbours(engine, run, case, predictor.inputs)
    features = (
        matrix(near["features"]) if len(near) else np.empty((0, len(stored.encoding.features)))
    )
    known = near.select(["row_id", "key", "label"]).to_pandas()
    description = _description(engine, run, version, predictor, int(case.chosen["persona"]))
    return case.explained(version, description, known, stored.recoded(features, decoder.encoding))


def _row_of_the_run(engine: Engine, run: RunFolder, predictor: Predictor, row_id: str) -> Row:
    columns = ("row_id", "split", "features", "raw")
    row = engine.fetch(run.table("rows"), columns, lambda rows: _is_called(rows["row_id"], row_id))[
        :1
    ]
    if len(row) == 0:
        raise InputError(
            f"the run has no row with the id {row_id!r}; ids are in its table rows, "
            "and --input names a table of new ones"
        )
    # The rows may have been prepared again since this model was trained.
    features = run.part("decoder").get().recoded(matrix(row["features"]), predictor.inputs.encoding)
    now = {column.name: column.slot for column in run.part("columns").get().raw}
    raw = pd.DataFrame(index=range(1))
    read = (
        each for model in predictor.pool.models.values() for each in getattr(model, "columns", ())
    )
    for column in (*read, *predictor.inputs.raw):
        slot = now.get(names.find(column.name, list(now)) or "")
        raw[column.slot] = raw_of(row)[slot] if slot else np.nan
    [key] = ids.row_keys(plain(row["row_id"]), predictor.inputs.ids_are_numbers).tolist()
    return Row(row_id, row["split"][0].as_py(), key, features, raw)


def _is_called(given: pa.Array, row_id: str) -> np.ndarray:
    is_same = pc.equal(ids.id_text(given), ids.id_text(pa.array([row_id]))[0])
    return np.asarray(is_same.fill_null(False))


def _in_memory(
    run: RunFolder, inputs: InputRecord, frame: pd.DataFrame, row_id: str
) -> tuple[np.ndarray, pd.DataFrame]:
    found = np.flatnonzero(_is_called(inputs.row_ids(frame, run.settings.data.label), row_id))
    if len(found) != 1:
        raise _not_in_input(row_id, len(found))
    features, raw = inputs.read(frame)
    return features[found], raw.iloc[found].reset_index(drop=True)


def _in_source(
    engine: Engine, run: RunFolder, inputs: InputRecord, source: str | Source, row_id: str
) -> tuple[np.ndarray, pd.DataFrame]:
    with serving_scratch(engine, run) as scratch:
        if isinstance(source, str):
            source = sources.open_source(source, inputs.csv_settings(run.settings.csv), scratch)
        new = NewRows.of(source, inputs, [], run.settings)
        rows = new.with_ids(new.checked(new.rows, scratch)).with_text("row_id", "row_id")
        row = rows.filter(lambda batch: _is_called(batch["row_id"], row_id)).collect()
    if len(row) == 0:
        raise _not_in_input(row_id, 0)
    return inputs_of(row)


def _not_in_input(row_id: str, rows: int) -> InputError:
    found = f"{rows:,} rows" if rows else "no row"
    return InputError(f"the input has {found} with the id {row_id!r}; a selection has it as row_id")


def _neighbours(engine: Engine, run: RunFolder, case: Case, record: InputRecord) -> pa.Table:
    """Return the nearest few, in order. Those that the run no longer has are passed over."""
    others, are_numbers = case.keys[case.keys != case.row.key].to_numpy(), record.ids_are_numbers
    near = engine.fetch(
        run.table("rows"),
        ("row_id", "label", "features"),
        lambda rows: np.isin(ids.row_keys(rows["row_id"], are_numbers), others),
    )
    keys = ids.row_keys(plain(near["row_id"]), are_numbers)
    nearest = case.keys.get_indexer(keys).argsort()[:_NEIGHBOURS]
    return near.append_column("key", pa.array(keys)).take(nearest)


def _description(
    engine: Engine, run: RunFolder, version: str, predictor: Predictor, persona: int
) -> str:
    if known := (results.verdict(run, version) or {}).get("descriptions"):
        return str(known[persona])
    if predictor.decoder and (personas := predictor.selector.personas):
        return personas.descriptions[persona].text(predictor.decoder) or "no simple rule"
    if "evaluate" in run.stages and run.stages.get("index", {}).get("model") == version:
        return str(
            engine.fetch(run.table("personas"))
            .to_pandas()
            .set_index("persona")["description"][persona]
        )
    return "its description was not kept"
