"""Find which columns drive what is served, and how it fares in the user's own segments."""

from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.evaluation.importance import importance
from personas.evaluation.served import SUMMARY
from personas.features.rows import raw_of
from personas.filesystem.files import StoredFile
from personas.ingest.schema import Schema
from personas.model.predictor import Predictor
from personas.planning.forecast import shuffled_rows
from personas.segments.levels import levels_of
from personas.store import model_files
from personas.tasks.examples import Examples
from personas.training.context import Context, Facts
from personas.training.served_rows import served_rows

_SEGMENTS = ["column", "level", *SUMMARY]


def perform(context: Context) -> Facts:
    predictor = model_files.load(context.model)
    found = _importance(context, predictor)
    context.write_table("importance", found)
    # An earlier run's segments would pass for this one's.
    if context.settings.data.segments or context.engine.is_table(context.run.table("segments")):
        context.write_table("segments", _segments(context, predictor))
    return {"columns": len(found)}


def _importance(context: Context, predictor: Predictor) -> pd.DataFrame:
    names = predictor.inputs.sources
    raw = context.table("rows", "test").only("row_id", "raw")
    test = context.table("errors", "test").join(raw, ["row_id"], "inner")
    width = len(predictor.inputs.encoding.features)
    table = context.sample("test", test, shuffled_rows(len(names)), width)
    known = predictor.selector.space.task.examples_in(table)
    tasks = min(context.engine.cores, len(names))
    work = partial(_shuffled, context.model, known, raw_of(table))
    parts = [names[at::tasks] for at in range(tasks)]
    found = pd.concat(context.scratch.parallel_map(work, parts))
    return found.sort_values(["importance", "column"], ascending=[False, True])


def _shuffled(
    model: StoredFile, rows: Examples, raw: pd.DataFrame, names: list[str]
) -> pd.DataFrame:
    return importance(model_files.load(model).as_measured(), rows, raw, names)


def _segments(context: Context, predictor: Predictor) -> pd.DataFrame:
    rows = context.table("rows", "test")
    if "segments" not in rows.columns:
        texts = dict.fromkeys(("column", "level", "best_algorithm"), object) | {"rows": int}
        return pd.DataFrame(columns=_SEGMENTS, dtype=float).astype(texts)
    # Late labels keep only the cells that a model reads, so their rows have no segment.
    cells = rows.where("segments", "!=", None).select("row_id", "segments")
    served, table = served_rows(context, predictor, cells)
    given, parts = context.current["prepare"]["segments"], []
    schema = Schema.model_validate(given["schema"])
    for position, name in enumerate(given["names"]):
        written, column = pc.list_element(table["segments"], position), schema.column(name)
        parsed = schema.read(column, pa.table({name: written}))
        levels = levels_of(column, written.to_pandas(), parsed.to_pandas())
        parts.append(served.by(levels).rename_axis("level").reset_index().assign(column=name))
    return pd.concat(parts)[_SEGMENTS]
