"""Collect the test rows with what was served for them."""

import pyarrow as pa

from personas import caps
from personas.engine import Table
from personas.evaluation.served import FROM_ERRORS, FROM_SELECTIONS, ServedRows
from personas.ingest import ids
from personas.model.predictor import Predictor
from personas.store.legacy.tables import upgraded
from personas.training.context import Context


def served_rows(
    context: Context,
    predictor: Predictor,
    beside: Table | None = None,
    most: int | None = None,
) -> tuple[ServedRows, pa.Table]:
    """Return them, and the table behind them, which also has the columns of `beside`."""
    chosen = context.table("selections").only("row_id", *FROM_SELECTIONS)
    joined = (
        context.table("errors", "test")
        .only("row_id", *FROM_ERRORS)
        .join(chosen, ["row_id"], "inner")
    )
    joined = joined if beside is None else joined.join(beside, ["row_id"], "inner")
    width = len(joined.columns) + len(predictor.pool.names) + 2 * len(predictor.inputs.classes)
    table = upgraded("selections", ids.sample(joined, most or caps.SEGMENT_ROWS, width))
    task, has_scores = predictor.selector.space.task, bool(context.settings.data.scores)
    return ServedRows.of(table, task, predictor.decision_rule.positive, has_scores), table
