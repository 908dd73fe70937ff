"""Pack many columns into one or two.

Spark pays for every cell that it moves, so wide rows go packed.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.ingest.schema import Column, Schema, plain

PACKED = ("numbers", "words")

_WORD_JOINT = "\x00"  # tidy text has none


def pack(schema: Schema, parsed: pa.Table) -> list[pa.Array]:
    """Turn what `Schema.parse` returned into the `PACKED` columns, of bytes and of text."""
    numbers, words = _by_kind(schema)
    values = np.array([parsed[column.slot].to_numpy() for column in numbers], np.float64)
    texts = [plain(parsed[column.slot]).fill_null("") for column in words]
    return [
        bytes_column(values.reshape(len(numbers), len(parsed)).T),
        pc.binary_join_element_wise(*texts, pa.repeat("", len(parsed)), _WORD_JOINT),
    ]


def unpack(schema: Schema, packed: pa.Table) -> pa.Table:
    """Return the table with one column a slot in place of the `PACKED` ones."""
    numbers, words = _by_kind(schema)
    values = from_bytes(plain(packed["numbers"]), np.float64).reshape(len(packed), len(numbers))
    cells = [
        *(pa.array(column, from_pandas=True) for column in np.ascontiguousarray(values.T)),
        *split(plain(packed["words"]), _WORD_JOINT, range(len(words))),
    ]
    others = {name: packed[name] for name in packed.column_names if name not in PACKED}
    slots = (column.slot for column in (*numbers, *words))
    return pa.table(others | dict(zip(slots, cells, strict=True)))


def split(lines: pa.Array, joint: str, positions: Sequence[int]) -> list[pa.Array]:
    """Return the cells at these positions of every line. An empty one is null."""
    parts = pc.split_pattern(lines, joint)
    cells, starts = parts.flatten(), parts.offsets.to_numpy()[:-1]
    is_empty = pc.binary_length(cells).to_numpy() == 0
    return [cells.take(pa.array(starts + at, mask=is_empty[starts + at])) for at in positions]


def bytes_column(values: np.ndarray) -> pa.Array:
    """Turn each row of a matrix into bytes, which Spark shuffles far faster than arrays."""
    offsets = np.arange(len(values) + 1, dtype=np.int32) * (values.shape[1] * values.itemsize)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def from_bytes(column: pa.Array, dtype: type[np.floating]) -> np.ndarray:
    """Undo `bytes_column`, without a copy."""
    if len(column) == 0:
        return np.empty((0, 0), dtype)
    _, offsets, content = column.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[column.offset, column.offset + len(column)]]
    return np.frombuffer(content[int(start) : int(end)], dtype).reshape(len(column), -1)


def _by_kind(schema: Schema) -> tuple[list[Column], list[Column]]:
    return (
        [column for column in schema.columns if column.kind != "category"],
        [column for column in schema.columns if column.kind == "category"],
    )


def matrix(column: pa.ChunkedArray | pd.Series) -> np.ndarray:
    """Make a matrix of a column of equally long lists, or of float32 packed as bytes."""
    if len(column) == 0:
        return np.empty((0, 0), np.float32)
    if isinstance(column, pd.Series):
        return np.stack(column.to_numpy())
    if pa.types.is_binary(column.type):
        return from_bytes(plain(column), np.float32)
    return plain(column).flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)


def lists_of(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.ListArray:
    """Put each row's values from these columns, which have one type, into a list."""
    rows, width = len(columns[0]), len(columns)
    chunks = (plain(each) if isinstance(each, pa.ChunkedArray) else each for each in columns)
    values = pa.concat_arrays(chunks).take(np.arange(rows * width).reshape(width, rows).T.ravel())
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * width, values)
