"""Encode the dealt rows, and give them the ids and the columns of the table `rows`."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import Table, by_name, xxhash64
from personas.features.inputs import InputRecord
from personas.features.rows import weight_of
from personas.ingest import ids, packing

_COLUMNS = (
    *("row_id", "split", "label", "features", "unit", "block"),
    *("class_number", "weight", "raw", "segments", "content"),
)


def stored_rows(dealt: Table, record: InputRecord) -> Table:
    """Return the table `rows`.

    From here on, `content` is the hash of the cells that the model reads.
    """
    passed = [name for name in (*_COLUMNS, "number", "is_late") if name in dealt.columns]
    identifying = record.table.only(record.identifying(None))

    def encode(batch: pa.Table) -> dict[str, Any]:
        parsed = packing.unpack(record.table, batch.select(packing.PACKED))
        found = by_name(batch.select(passed)) | {"content": identifying.content_hash(parsed)}
        if "segments" in passed:
            found["segments"] = pc.if_else(
                pc.equal(batch["split"], "test"), batch["segments"], None
            )
        return found | {"features": record.encoding.transform(parsed)}

    rows = dealt.map(encode, dealt.types(*passed) | {"features": pa.list_(pa.float32())})
    # Shuffled into many files, the rows need no shuffle in the stages that only map them.
    if record.id:
        rows = rows.spread("row_id")
    elif "number" in passed:
        rows = rows.grouped("content").add(_ids_after_late_labels, {"row_id": pa.string()})
    else:
        ordered = rows.add(lambda batch: ids.label_order(batch["label"], weight_of(batch)))
        rows = ids.with_content_ids(ordered, ids.LABEL_ORDER)
    return rows.only(*_COLUMNS)


def _ids_after_late_labels(batch: pa.Table) -> dict[str, pa.Array]:
    """Keep the `number` that each row has. Of two with the same, the late one keeps it."""
    rows: pd.DataFrame = batch.select(["content", "number", "is_late"]).to_pandas()
    rows = rows.assign(label=xxhash64(batch["label"]))
    rows = rows.sort_values(["number", "is_late", "label"], ascending=[True, False, True])
    equal = rows.groupby("content")["number"]
    fresh = equal.transform("max") + equal.cumcount() + 1
    numbers = rows["number"].mask(rows.duplicated(["content", "number"]), fresh).sort_index()
    return {"row_id": ids.content_ids(batch["content"], numbers)}
