"""Find the rows by which to clear an export of a model before format 5, which kept no counts."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from personas.engine import Engine
from personas.errors import RunError
from personas.ingest.packing import matrix
from personas.model.predictor import Predictor
from personas.privacy.sharing import HeldOut, Sharing
from personas.store.legacy import format3
from personas.store.run_folder import RunFolder
from personas.tasks.task import Regression

_FIRST_WITH_COUNTS = 5  # the format
_COUNTED_ROWS, _HELD_ROWS = 100_000, 1_000


def with_rows_of_the_run(
    engine: Engine,
    run: RunFolder,
    model: Predictor,
    stored_format: int,
    own: tuple[Sharing, HeldOut | None],
) -> tuple[Sharing, HeldOut | None]:
    """Add to the model's `own` rows, if it does not know how many lie behind each of its parts."""
    sharing, held = replace(own[0], as_arrays=format3.as_arrays), own[1]
    if stored_format >= _FIRST_WITH_COUNTS:
        return sharing, held
    encoding = model.inputs.encoding
    decoder, holdout = run.part("decoder").get(), run.part("holdout").get()
    if decoder.encoding.masked() != encoding.masked():  # the run has been prepared again since
        if not len(sharing.rows):
            raise RunError(
                "this model is too old to be cleared of single rows without the rows that it was "
                "trained on; export a newer one, or give --with-rows"
            )
        return sharing, held

    def rows_of(split: str, most: int) -> pa.Table:
        step = run.stages["prepare"]["splits"][split] // most + 1
        wanted = ("split", "features", "label", "raw")
        return engine.fetch(run.table("rows"), wanted, partial(_every_so_many, split, step))

    if held is None and isinstance(model.selector.space.task, Regression):
        held = HeldOut.of(rows_of("validation", _HELD_ROWS), errors=None)
    cells = holdout.cells(text.column for text in encoding.texts)
    texts = {t.column.name: cells[t.column.slot].drop_null().to_pylist() for t in encoding.texts}
    return replace(
        sharing, rows=matrix(rows_of("train", _COUNTED_ROWS)["features"]), texts=texts
    ), held


def _every_so_many(split: str, step: int, rows: pa.Table) -> np.ndarray:
    is_in_split = rows["split"].to_numpy(zero_copy_only=False) == split
    return np.asarray(is_in_split & (np.arange(len(rows)) % step == 0))
