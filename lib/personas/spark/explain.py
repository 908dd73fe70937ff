"""Why a row gets its algorithm from a model: one of the run's rows, or a new one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from personas.analysis.cards import number
from personas.analysis.explanations import Explanation, influence
from personas.errors import InputError
from personas.features import names
from personas.features.decoding import Decoder
from personas.features.inputs import InputRecord
from personas.selection.neighbourhoods import Neighbourhoods
from personas.selection.predictor import Predictor
from personas.spark import reading, serving, sources, tables
from personas.spark.frames import collect, id_key, matrix, raw_column, raw_frame
from personas.spark.scratch import scratch_in
from personas.spark.stages.select import new_rows
from personas.store import model_files, results
from personas.store.files import StoredFile
from personas.store.run_folder import RunFolder

_NEIGHBOURS = 5
_COLUMNS_NAMED = 3


@dataclass(frozen=True)
class _Row:
    split: str
    key: int | None  # if it may be among its own neighbours
    features: np.ndarray
    raw: pd.DataFrame


def explain(
    spark: SparkSession, run: RunFolder, model: StoredFile, row_id: object, source: Any = None
) -> Explanation:
    """`source` is a location or a DataFrame."""
    predictor, version = model_files.load(model), model_files.version_of(model)
    selector, task, stored = (
        predictor.selector,
        predictor.selector.space.task,
        run.part("decoder").get(),
    )
    decoder = predictor.decoder or Decoder(predictor.inputs.encoding, stored.spellings)
    rows = tables.read(spark, run.table("rows"))
    if source is None:
        row = _row_of_the_run(rows, run, predictor, str(row_id))
    else:
        row = _new_row(spark, run, predictor.inputs, source, str(row_id))

    has_answers = task.has_predictions or (source is None and len(row.raw.columns))
    predictions = predictor.pool.predict(row.features, row.raw) if has_answers else None
    [found] = selector.look_up(row.features, predictions)
    [chosen] = predictor.select(row.features, row.raw).to_dict("records")
    rule, pool = selector.policy.pick, pd.Index(predictor.pool.names, name="algorithm")
    algorithms = pd.DataFrame(
        {"expected_error": found.expected_errors(rule, selector.policy)[0]}, pool
    )
    if predictions is not None:
        algorithms["prediction" if task.has_predictions else "value"] = task.shown(predictions[0])
    algorithms = algorithms.iloc[found.ranking(rule, selector.policy)[0]]
    expected = algorithms["expected_error"]
    pick = chosen["algorithm"] or expected.index[0]

    neighbours, near = _neighbours(rows, found, row, predictor)
    known = (
        stored.recoded(matrix(near["features"]), decoder.encoding)
        if len(near)
        else row.features[:0]
    )
    values = _in_words(np.vstack([row.features, known]), ["this row", *neighbours.index], decoder)
    titles = list(map(decoder.title, range(row.features.shape[1])))
    shares = (
        pd.Series(influence(selector.space, found)).groupby(list(map(titles.index, titles))).sum()
    )
    shares = shares.sort_values(ascending=False, kind="stable")
    telling = [
        f"{decoder.title(at)} ({decoder.text(at, decoder.values(row.features, at)[0])})"
        for at in shares.index[:_COLUMNS_NAMED]
    ]
    beyond = np.array(selector.novelty.watched, int)[selector.novelty.out_of_range(row.features)[0]]
    return Explanation(
        row_id=str(row_id),
        split=row.split,
        model=version,
        algorithm=chosen["algorithm"],
        reason=(
            f"It was picked by the rule {rule.rule}, among {rule.k} neighbours."
            if rule
            else "Validation showed no gain from selection, so every row gets the single best."
        ),
        margin=float(expected.drop(pick).iloc[0] - expected[pick]),
        algorithms=algorithms,
        neighbours=neighbours,
        values=values,
        persona=int(chosen["persona"]),
        description=_description(spark, run, version, predictor, int(chosen["persona"])),
        distance=chosen["remoteness"],
        unusual=bool(chosen["unusual"]),
        out_of_range=list(map(decoder.title, beyond)),
        estimate=chosen["estimate"],
        influence=shares.rename(decoder.title).to_dict(),
        summary=_summary(telling, neighbours, algorithms, pick, chosen["estimate"], predictor),
    )


def _row_of_the_run(rows: DataFrame, run: RunFolder, predictor: Predictor, row_id: str) -> _Row:
    matching = rows.where(F.col("row_id").cast("string") == row_id)
    row = collect(
        matching.select("split", "features", raw_column(rows).alias("raw"), id_key().alias("key"))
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
    return _Row(row["split"][0].as_py(), row["key"][0].as_py(), features, raw)


def _new_row(
    spark: SparkSession, run: RunFolder, inputs: InputRecord, source: Any, row_id: str
) -> _Row:
    with scratch_in(run.serving_scratch()) as scratch:
        if isinstance(source, str):
            opened = sources.open_source(
                spark, source, serving.csv_settings(run, inputs), scratch.stash
            )
        elif isinstance(source, pd.DataFrame):
            opened = sources.from_stored(sources.from_pandas(spark, source, scratch))
        else:
            opened = sources.from_frame(source)
        rows, _ = new_rows(opened, inputs, [], run.settings, scratch.stash)
        matching = rows.where(reading.id_text(F.col("row_id")) == reading.id_text(F.lit(row_id)))
        row = collect(matching.select("features", raw_column(rows).alias("raw")))
    if len(row) == 0:
        raise InputError(
            f"the input has no row with the id {row_id!r}; a selection has it as row_id"
        )
    return _Row("new", None, matrix(row["features"]), raw_frame(row))


def _neighbours(
    rows: DataFrame, found: Neighbourhoods, row: _Row, predictor: Predictor
) -> tuple[pd.DataFrame, pa.Table]:
    """Nearest first, and their rows. Those that the run no longer has are passed over."""
    selector, positions = predictor.selector, found.neighbours.positions[0]
    assert selector.indexed.keys is not None
    keys = pd.Index(selector.indexed.keys[positions])
    keyed = rows.select("row_id", id_key().alias("key"), "label", "features")
    near = collect(keyed.where(F.col("key").isin([key for key in keys.tolist() if key != row.key])))
    places = keys.get_indexer(near["key"].to_numpy())
    near, places = near.take(places.argsort()[:_NEIGHBOURS]), np.sort(places)[:_NEIGHBOURS]
    table = {
        "distance": np.sqrt(found.neighbours.distances[0, places], dtype=float)
        / selector.novelty.mean,
        "label": near["label"].to_numpy(),
        "best_algorithm": np.array(predictor.pool.names)[
            selector.indexed.errors[positions[places]].argmin(axis=1)
        ],
    }
    return pd.DataFrame(table, pd.Index(near["row_id"].to_pylist(), name="row_id")), near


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


def _summary(
    telling: list[str],
    neighbours: pd.DataFrame,
    algorithms: pd.DataFrame,
    pick: str,
    estimate: Any,
    predictor: Predictor,
) -> str:
    task, labels, expected = (
        predictor.selector.space.task,
        neighbours["label"],
        algorithms["expected_error"],
    )
    runner_up = expected.drop(pick).index[0]
    said = f"Its neighbours are chiefly the rows that are like it in {', '.join(telling)}"
    if len(labels) and task.has_predictions:
        counts = (f"{rows} {name}" for name, rows in labels.value_counts().items())
        spread = (
            ", ".join(counts)
            if labels.dtype == object
            else f"{number(labels.min(), 4)} to {number(labels.max(), 4)}"
        )
        said += f"; the {len(labels)} nearest turned out {spread}"
    is_ahead = predictor.selector.policy.pick and expected[pick] <= expected[runner_up]
    said += (
        f". Among them {pick} should do better than"
        if is_ahead
        else f". The rule puts {pick} before"
    )
    said += f" {runner_up}, with an expected {task.words[0]} of {number(expected[pick])}"
    said += f" against {number(expected[runner_up])}"
    shown = estimate if isinstance(estimate, str | None) else number(estimate, 4)
    return f"{said}. The estimate is {shown}."


def _in_words(features: np.ndarray, headings: list[object], decoder: Decoder) -> pd.DataFrame:
    cells = {
        decoder.title(at): [decoder.text(at, value) for value in decoder.values(features, at)]
        for at, feature in enumerate(decoder.encoding.features)
        if feature.part == "value"
    }
    return pd.DataFrame(cells, headings).T
