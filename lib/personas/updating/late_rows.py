"""Encode the table of late labels as one model would."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas import caps
from personas.config import Settings
from personas.engine import Table, as_mask, matching, xxhash64
from personas.features.classes import positions_among
from personas.features.exposure import as_rates
from personas.features.inputs import InputRecord
from personas.features.rows import inputs_of
from personas.ingest import ids, names
from personas.model.predictor import Predictor
from personas.monitoring import updating
from personas.monitoring.late_rows import LateRows
from personas.updating import stored_cells
from personas.updating.signatures import Signatures

log = logging.getLogger(__name__)


_STORED = ("row_id", "label", "weight")


@dataclass(frozen=True)
class Late:
    rows: LateRows  # the newest of those that the model was not fitted on
    ids: np.ndarray  # in the table, and so the same for every model
    changed: np.ndarray  # the number of the update that last changed each
    withdrawn: np.ndarray  # the keys of rows that no longer hold

    def added_to(
        self, model: Predictor, settings: Settings, but: Collection[str] = ()
    ) -> Predictor:
        """Return the model updated with these rows. `but` has the ids of rows to hold back."""
        rows = self.rows[~pd.Index(self.ids).isin(but)]
        return updating.updated(model, rows, self.withdrawn, settings.index)


def encoded(entries: Table, signatures: Signatures, settings: Settings) -> Table:
    """Add `features`, `raw`, `time`, `key` and `is_fitted`, and whether a row `has_cells` for them.

    `row_id`, `label` and `weight` become the model's own. `as_entries` undoes that.
    """
    record = signatures.record
    needed, exposure = [column.name for column in record.needed], record.exposure
    time = settings.data.time and names.find(settings.data.time, record.table.names)
    schema, own = record.learnt.only([*needed, time or ""]), record.table.only(needed)

    def encode(batch: pa.Table) -> dict[str, Any]:
        parsed, row_id = stored_cells.parsed(batch, schema), batch["row_id"]
        content = own.content_hash(parsed.values)
        if not record.id:  # the model that named the row may have read more columns
            row_id = ids.content_ids(content, ids.number_part(row_id))
        return {
            **parsed.raw(record.raw),
            "features": parsed.features(record.encoding),
            "has_cells": stored_cells.has(batch, record.needed),
            "time": parsed.value(time) if time else np.nan,
            "key": ids.row_keys(row_id, record.ids_are_numbers),
            "content": content,
            "row_id": row_id,
            "label": batch["class" if record.classes else "label"],
            **{f"stored_{name}": batch[name] for name in _STORED},
            **(as_rates(batch, parsed.value(exposure).to_numpy()) if exposure else {}),
        }

    rows = entries.add(encode)
    if not record.id:  # the latest word on a row counts
        latest = rows.numbered("rank", ["row_id"], ["-changed", "stored_row_id"])
        rows = latest.where("rank", "==", 1)
    return signatures.marked(rows)


def as_entries(rows: Table) -> Table:
    return rows.select(*rows.columns, **{name: f"stored_{name}" for name in _STORED})


def collected(
    rows: Table, record: InputRecord, settings: Settings, most: int | None = None
) -> Late:
    """Bring the newest of the rows from `encoded` to the driver."""
    width, classes = len(record.encoding.features), record.classes
    most = min(most or caps.LATE_ROWS, settings.index.max_rows, caps.LATE_CELLS // width)
    rows = rows.drop(*stored_cells.CELLS).filter(lambda batch: ~as_mask(batch["is_fitted"]))
    usable = rows.where("weight", ">", 0).where("has_cells", "==", True)
    usable = usable.where("label", "in", classes) if classes else usable
    table = usable.lowest(most, "-arrived", "-time", "key").collect()

    (features, raw), label = inputs_of(table), table["label"].to_numpy()
    group = pc.utf8_lower(pc.utf8_trim(pc.coalesce(table["group"], table["row_id"]), " "))
    late = LateRows(
        features.reshape(-1, width),
        raw,
        positions_among(label, classes).astype(float) if classes else label,
        table["weight"].to_numpy(),
        table["key"].to_numpy(),
        table["arrived"].to_numpy(),
        table["time"].to_numpy() if settings.data.time else None,
        xxhash64(group) if settings.data.group else None,
    )
    # What the table says of a row replaces what training said, even if it cannot be remembered.
    replaced = rows.filter(
        lambda batch: as_mask(batch["has_cells"]) | matching(batch["weight"], "==", 0)
    )
    keys = replaced.select("key").collect()["key"].to_numpy()
    return Late(late, table["stored_row_id"].to_numpy(), table["changed"].to_numpy(), keys)
