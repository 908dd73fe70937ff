"""Embed the train rows, index them, and let the validation rows settle how neighbours decide."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa

from personas.engine import Shared, Table
from personas.ensemble.tuned_boosting import Refitted
from personas.features.rows import label_of
from personas.ingest import ids
from personas.ingest.packing import matrix
from personas.methods.fitting import Fitted, fit_selector
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.novelty import Novelty
from personas.neighbours.space import Space
from personas.pool.relevelling import Relevelling
from personas.tasks.splits import HELD
from personas.training.context import Context
from personas.training.outlook import time_feature
from personas.training.training_rows import RunData

log = logging.getLogger(__name__)

_ARRAYS = ("embedding", "errors", "leftover")
_ROWS_AT_ONCE = 50_000


def embed(rows: Table, space: Shared[Space], held: Relevelling | None = None) -> Table:
    """Return what the table `embeddings` holds, for rows of the table `errors`.

    They are train rows, unless `held` is given to bring their answers up to date.
    """

    def place(batch: pa.Table) -> dict[str, Any]:
        given = (task := space.get().task).examples_in(batch)
        entries = space.get().entries(held(given, task) if held else given, is_train=not held)
        found = dict(zip((*_ARRAYS, "weight"), entries, strict=True))
        return found | {"row_id": batch["row_id"], "label": label_of(batch)}

    types = dict.fromkeys(_ARRAYS, pa.list_(pa.float32()))
    types |= dict.fromkeys(("weight", "label"), pa.float64())
    return rows.map(place, rows.types("row_id") | types)


def fitted_selector(data: RunData, prices: np.ndarray) -> Fitted:
    """Fit the selector on the rows of the table `embeddings`."""
    context, run = data.context, data.context.run
    baselines = run.part("rivals").get() if run.has_part("rivals") else {}
    # The level of a baseline would stay where validation left it, so it cannot be served.
    if run.part("pool").get().outlook.has_moving_level:
        baselines = {
            name: each for name, each in baselines.items() if not isinstance(each, Refitted)
        }
    novelty = Novelty.watching(
        context.inputs.encoding, data.train, data.task, time_feature(context)
    )
    space = run.part("space").get()
    vectors, indexed = collected(context, context.table("embeddings"))
    fitted = fit_selector(context.method, data, space, vectors, indexed, prices, novelty, baselines)

    log.info("Indexed {rows:,} rows ({kind}); recall {recall:.3f}".format(**fitted.facts))
    policy, blends = fitted.selector.policy, context.method.sees_predictions
    if policy.pick:
        log.info(f"Picking by {policy.pick.rule} among {policy.pick.k} neighbours")
    else:
        log.log(
            logging.INFO if blends else logging.WARNING,
            "Validation shows no gain from picking beyond its noise, so every row's pick falls "
            f"back to the single best model, {context.algorithms[policy.overall_ranking[0]]}",
        )
    if blends:
        log.info(f"The blend takes {policy.neighbour_share:.0%} of the neighbours' correction")
    return fitted


def collected(context: Context, embedded: Table) -> tuple[np.ndarray, IndexedRows]:
    """Return the embeddings of these rows, and what is known of each.

    Beyond `index.max_rows`, train and held-out rows are thinned alike.
    """
    share = context.settings.index.max_rows / context.rows_in("train", *HELD)
    drawn = embedded.with_text("row_id", "row_id").drawn("random_draw", "row_id", salt="index")
    table = drawn.where("random_draw", "<", share).collect()
    order = np.argsort(table["random_draw"].to_numpy())
    places = order.argsort()
    vectors, errors, residual = (_placed(table[name], places) for name in _ARRAYS)
    weight = table["weight"].to_numpy()[order] if context.settings.data.is_weighted else None
    keys = ids.row_keys(table["row_id"], context.inputs.ids_are_numbers)[order]
    labels = table["label"].to_numpy()[order]
    del table
    pa.default_memory_pool().release_unused()  # or Arrow would keep as much again as the index
    return vectors, IndexedRows(errors, residual, weight, keys, labels)


def _placed(column: pa.ChunkedArray, places: np.ndarray) -> np.ndarray:
    """Return the column as a matrix with its rows at these places, and never hold a second copy."""
    first = matrix(column[:1])
    placed = np.empty((len(column), first.shape[1]), first.dtype)
    for start in range(0, len(column), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        placed[places[part]] = matrix(column[part])
    return placed
