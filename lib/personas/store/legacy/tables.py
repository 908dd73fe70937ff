"""Give a table that an earlier release wrote the columns that it has today."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import Table, with_columns
from personas.features.inputs import InputRecord
from personas.features.rows import inputs_of
from personas.stage import LATE_LABELS

_ADDED_SINCE = {
    "metrics": [
        name + end
        for name in ("versus_estimate", "auc", "average_precision", "payoff")
        for end in ("", "_low", "_high")
    ]
    + ["balance"],
    "segments": ["estimate_mean", "chosen_rate", "auc"],
    "personas": ["label_mean", "label_shares", "loss", "loss_low", "weights"],
    "regressors": ["weight"],
}


def upgraded(name: str, table: pa.Table) -> pa.Table:
    """Return rows of the table of this name, with empty columns for the figures that they lack."""
    have = table.column_names
    if name in ("metrics", "learning_curve") and "loss" not in have:
        table = with_columns(table, loss=table["mae"])  # format 2 had no other loss
    if name == "selections":  # it had no estimate either, and its batches may lie beside newer ones
        sources = ["algorithm"] if "ranking" in have else ["blend", "prediction"]
        given = (table[each] for each in ("estimate", *sources) if each in have)
        table = with_columns(table, estimate=pc.coalesce(*given))
    missing = [column for column in _ADDED_SINCE.get(name, ()) if column not in have]
    return with_columns(table, **dict.fromkeys(missing, pa.scalar(None, pa.float64())))


def with_todays_columns(name: str, rows: Table) -> Table:
    """Complete a ledger. Before format 5, that of the labels had no `ordinal`."""
    if name != LATE_LABELS or "ordinal" in rows.columns:
        return rows
    return rows.add(lambda _: {"ordinal": pa.scalar(None, pa.int32())})


def identity_of(batch: pa.Table, row_id: pa.Array, record: InputRecord) -> list[Any]:
    """Identify rows by their features, since up to format 3 `rows` had no hash of their cells.

    Without `--id`, its ids hashed other columns than the model reads, and so do not count.
    """
    features, raw = inputs_of(batch)
    hashes = pd.util.hash_pandas_object(pd.DataFrame(features).join(raw), index=False)
    return [*([row_id] if record.id else []), hashes.to_numpy().view(np.int64)]
