"""Embed the train rows, index them, and let the validation rows settle how neighbours decide."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa

from personas.engine import Shared, Table
from personas.features.rows import label_of
from personas.ingest import ids
from personas.ingest.packing import matrix
from personas.methods.fitting import Fitted, fit_selector
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.novelty import Novelty
from personas.neighbours.space import Space
from personas.training.context import Context
from personas.training.training_rows import RunData

log = logging.getLogger(__name__)

_ARRAYS = ("embedding", "errors", "leftover")


def embed(train: Table, space: Shared[Space]) -> Table:
    """Return the table `embeddings`, from the train rows of the table `errors`."""

    def place(batch: pa.Table) -> dict[str, Any]:
        entries = space.get().entries(space.get().task.examples_in(batch))
        found = dict(zip((*_ARRAYS, "weight"), entries, strict=True))
        return found | {"row_id": batch["row_id"], "label": label_of(batch)}

    types = dict.fromkeys(_ARRAYS, pa.list_(pa.float32()))
    types |= dict.fromkeys(("weight", "label"), pa.float64())
    return train.map(place, train.types("row_id") | types)


def fitted_selector(data: RunData, prices: np.ndarray) -> Fitted:
    """Fit the selector on the rows of the table `embeddings`."""
    context, run = data.context, data.context.run
    baselines = run.part("rivals").get() if run.has_part("rivals") else {}
    novelty = Novelty.watching(context.inputs.encoding, data.train, data.task)
    space, (vectors, indexed) = run.part("space").get(), _indexed_rows(context)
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


def _indexed_rows(context: Context) -> tuple[np.ndarray, IndexedRows]:
    """Return the embeddings of up to `index.max_rows` rows, and what is known of each."""
    most = context.settings.index.max_rows
    rows = context.table("embeddings").with_text("row_id", "row_id")
    drawn = rows.drawn("ticket", "row_id", salt="index")
    table = drawn.where("ticket", "<", most / context.rows_in("train")).collect()
    order = np.argsort(table["ticket"].to_numpy())[:most]
    vectors, errors, residual = (matrix(table[name])[order] for name in _ARRAYS)
    weight = table["weight"].to_numpy()[order] if context.settings.data.weight else None
    keys = ids.row_keys(table["row_id"], context.inputs.ids_are_numbers)[order]
    return vectors, IndexedRows(errors, residual, weight, keys, table["label"].to_numpy()[order])
