"""Say what makes a row the same row in training, selection, updates and late labels.

It is its id, however that is spelt. Without `--id` it is a hash of the cells that the model reads,
which is the row's `content`, with the row's number among equal ones.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas import caps
from personas.engine import ROWS, Table, as_mask, xxhash64
from personas.errors import InputError
from personas.ingest import cells
from personas.ingest.schema import plain

LABEL_ORDER = ("is_idle", "label_hash", "weight")  # by which equal labelled rows are numbered

_WITH_EXPONENT = r"^-?\d\.\d+E([7-9]|1[0-7])$"  # as Spark writes a double from ten million up


def id_text(ids: pa.Array | pa.ChunkedArray, as_number: bool = False) -> pa.Array:
    """Return each id, whether it came as `3` or `3.0`; and with `as_number`, as `003`."""
    if pa.types.is_floating(ids.type):  # Arrow would write large ones with an exponent
        ids = pa.array(map(np.format_float_positional, ids.to_numpy(zero_copy_only=False)))
        ids = pc.utf8_rtrim(ids.cast(pa.string()), ".")
    elif pa.types.is_timestamp(ids.type):
        written = ids.cast(pa.timestamp("us")).cast(pa.string())
        ids = pc.replace_substring_regex(written, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    text = (plain(ids) if isinstance(ids, pa.ChunkedArray) else ids).cast(pa.string())
    if (is_long := as_mask(pc.match_substring_regex(text, _WITH_EXPONENT))).any():
        in_full = [f"{Decimal(each):.9f}" for each in text.filter(is_long).to_pylist()]
        text = pc.replace_with_mask(text, pa.array(is_long), pa.array(in_full))
    return pc.replace_substring_regex(text, rf"^(-?){'0*' * as_number}(\d+)(\.0+)?$", r"\1\2")


def row_keys(ids: pa.Array | pa.ChunkedArray, are_numbers: bool) -> np.ndarray:
    """Return the numbers by which a model remembers these rows."""
    if pa.types.is_floating(ids.type) and not are_numbers:  # then `3.0` stays as it is
        ids = pa.array(map(str, ids.to_pylist()))
    is_as_written = pa.types.is_string(ids.type) and not are_numbers
    return xxhash64(ids if is_as_written else id_text(ids, are_numbers))


def content_ids(content: Any, numbers: Any = 1) -> pa.Array:
    """Write each row's hash, and its number among equal rows, as one id."""
    hashes = np.asarray(content).view(np.uint64)
    pairs = zip(hashes.tolist(), np.broadcast_to(numbers, len(hashes)).tolist(), strict=True)
    return pa.array([f"{each:016x}-{number}" for each, number in pairs], pa.string())


def content_part(row_id: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(row_id, "-.*", "")


def number_part(row_id: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.replace_substring_regex(row_id, ".*-", "").cast(pa.int64()))


def sample(rows: Table, most: int, width: int = 1, among: int = 0) -> pa.Table:
    """Collect at most so many rows, and fewer of a very wide table, in an order set by their ids.

    They come with `id_text`. See `Table.sample` for `among`.
    """
    most = min(most, caps.SAMPLE_CELLS // width)
    return rows.with_text("id_text", "row_id").sample(most, "id_text", among=among)


def with_content_ids(rows: Table, order: Sequence[str]) -> Table:
    """Add the `row_id` of rows that have a `content`. Equal rows are numbered in this order."""
    named = rows.add(lambda batch: {"row_id": content_ids(batch["content"], "")})
    return named.spread("content").numbered("row_id", ["content"], order, prefix="row_id")


def label_order(label: pa.ChunkedArray, weight: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `LABEL_ORDER`. It is alike in every file, and rows that do not count come last."""
    is_idle = as_mask(label.is_null()) | (weight == 0)
    return dict(zip(LABEL_ORDER, (is_idle, xxhash64(label_text(label)), weight), strict=True))


def label_text(label: pa.ChunkedArray) -> pa.Array:
    """Return each label in lower case, with a number written as Spark would write it."""

    def written(number: float | None) -> str | None:
        if not number or 1e-3 <= abs(number) < 1e7:
            return None if number is None else repr(number)
        return np.format_float_scientific(number, trim="0", exp_digits=1).replace("+", "")

    if cells.is_text(label):
        return pc.utf8_lower(plain(label))
    return cells.on_distinct(
        plain(label), lambda each: pa.array(map(written, each.to_pylist()), pa.string())
    )


def check_unique(rows: Table, name: str) -> None:
    """Refuse rows whose `row_id` is empty or repeated. The user calls that column by this name."""
    counts = rows.select("row_id").with_text("row_id", "row_id").aggregate(["row_id"], rows=ROWS)

    def faults(batch: pa.Table) -> pa.Table:
        is_filled = as_mask(pc.not_equal(pc.utf8_trim(batch["row_id"], " "), ""))
        ids = pc.if_else(is_filled, batch["row_id"], None)
        return batch.set_column(0, "row_id", ids).filter(
            ~is_filled | (batch["rows"].to_numpy() > 1)
        )

    found = counts.map(faults).aggregate(["row_id"], rows=("sum", "rows")).lowest(1, "row_id")
    for fault in found.collect().to_pylist():
        problem = "is empty" if fault["row_id"] is None else f"is {fault['row_id']!r}"
        raise InputError(
            f"the id column {name!r} {problem} in {fault['rows']:,} rows; "
            "ids must be filled and unique, so mend them or go without --id"
        )


def are_numbers(rows: Table) -> bool:
    """Tell whether `003` may stand for `3`, as it may unless both are ids."""
    if "row_id" not in rows.columns or rows.schema.field("row_id").type != pa.string():
        return "row_id" in rows.columns
    spelt = rows.select("row_id").map(lambda batch: {"id": id_text(batch["row_id"], True)})
    return not spelt.aggregate(["id"], rows=ROWS).where("rows", ">", 1).count()
