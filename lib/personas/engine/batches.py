"""Build and change batches of rows. A batch is an Arrow table that fits in memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# By name: an Arrow, NumPy or pandas array, a list, or one value for all rows.
Columns: TypeAlias = Mapping[str, Any] | pa.Table | pd.DataFrame
Comparison = Literal["==", "!=", "<", ">", "in"]

_COMPARISONS = {"==": pc.equal, "!=": pc.not_equal, "<": pc.less, ">": pc.greater}


def as_batch(columns: Columns, schema: pa.Schema | None = None) -> pa.Table:
    """Return the columns as a batch. With a `schema`, it has just those columns and types.

    A NumPy matrix becomes a column of lists. NaN in a pandas column becomes null.
    """
    given = by_name(columns)
    types = dict(zip(schema.names, schema.types, strict=True)) if schema else dict.fromkeys(given)
    rows = next(len(each) for each in given.values() if not _is_one_value(each))
    return pa.table({name: _array(given[name], kind, rows) for name, kind in types.items()})


def by_name(columns: Columns) -> dict[str, Any]:
    if isinstance(columns, pa.Table):
        return dict(zip(columns.column_names, columns.columns, strict=True))
    return dict(columns.items())


def with_columns(batch: pa.Table, /, **columns: Any) -> pa.Table:
    """Return the batch with these columns added, or put in place of those that have their names."""
    return as_batch(by_name(batch) | columns)


def as_mask(flags: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Turn Arrow's booleans into NumPy's. Null counts as false."""
    return np.asarray(flags.fill_null(False), bool)


def matching(values: pa.ChunkedArray, comparison: Comparison, other: Any) -> np.ndarray:
    """Mark the values for which the comparison holds. See `Table.where`."""
    if comparison == "in":
        return as_mask(pc.is_in(values, pa.array(other, values.type)))
    if other is None:
        return as_mask(values.is_null() if comparison == "==" else values.is_valid())
    return as_mask(_COMPARISONS[comparison](values, other))


def replaced(texts: pa.ChunkedArray, old: list[str], new: list[str]) -> pa.ChunkedArray:
    """Replace each of the `old` texts by the `new` one in its place. Any other becomes null."""
    return pa.array(new, pa.string()).take(pc.index_in(texts, pa.array(old, pa.string())))


def whole_groups(key: str, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Cut batches that are sorted by a key anew, so that rows with one key are in one batch."""
    waiting: list[pa.Table] = []
    for batch in filter(len, batches):
        last = int(as_mask(pc.is_in(batch[key], batch[key][-1:].combine_chunks())).sum())
        if last < len(batch):
            yield pa.concat_tables([*waiting, batch.slice(0, len(batch) - last)])
            waiting = []
        waiting.append(batch.slice(len(batch) - last))
    if waiting:
        yield pa.concat_tables(waiting)


def _is_one_value(values: Any) -> bool:
    return isinstance(values, pa.Scalar) or np.isscalar(values)


def _array(values: Any, kind: pa.DataType | None, rows: int) -> pa.Array | pa.ChunkedArray:
    if _is_one_value(values):
        values = pa.repeat(values, rows)
    elif isinstance(values, np.ndarray) and values.ndim == 2:
        offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
        values = pa.ListArray.from_arrays(offsets, values.ravel())
    elif not isinstance(values, pa.Array | pa.ChunkedArray):
        is_empty = isinstance(values, pd.Series) and kind and values.isna().all()
        values = pa.nulls(rows, kind) if is_empty else pa.array(values, kind)
    return values if kind is None or values.type == kind else values.cast(kind)
