"""Convert values as Spark would. Where Arrow might give another result, the work goes to Spark."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import types

_HASHED_AS_THEY_ARE = (pa.string(), pa.int32(), pa.int64(), pa.float64())
_PLAIN = (
    *(types.is_boolean, types.is_signed_integer, types.is_float32, types.is_float64),
    *(types.is_string, types.is_date32, types.is_decimal128, types.is_binary),
)


class NeedsSpark(Exception):
    """Signal that the work cannot be done in this process. The message says why."""


def as_spark_reads(kind: pa.DataType) -> pa.DataType:
    """Return the type that Spark would give a Parquet column of this type."""
    if types.is_dictionary(kind):
        return as_spark_reads(kind.value_type)
    if types.is_large_string(kind):
        return pa.string()
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_list(kind) or types.is_large_list(kind):
        return pa.list_(as_spark_reads(kind.value_type))
    if types.is_struct(kind):
        return pa.struct({each.name: as_spark_reads(each.type) for each in kind})
    if types.is_map(kind):
        return pa.map_(as_spark_reads(kind.key_type), as_spark_reads(kind.item_type))
    if not any(is_kind(kind) for is_kind in _PLAIN):
        raise NeedsSpark(f"a column is of the type {kind}")
    return kind


def cast(values: pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Work like Spark's `try_cast`. An id must get the same text, whichever of the two reads it."""
    own = values.type
    is_whole = types.is_integer(own) or types.is_boolean(own)
    if own == kind or is_whole or (types.is_date32(own) and kind == pa.string()):
        return values.cast(kind)
    if types.is_floating(own) and kind == pa.string():
        written = list(map(_as_java_writes, values.to_numpy()))
        return pa.array(written, kind, mask=np.asarray(values.is_null(), bool))
    if len(values) == 0:
        return pa.nulls(0, kind)
    raise NeedsSpark(f"a column has to go from {own} to {kind}")


def hashable(rows: pa.Table, keys: Sequence[str]) -> list[pa.ChunkedArray | np.ndarray]:
    """Return these columns in types that `xxhash64` takes.

    A column of another type is hashed only to draw a sample, so any fixed digest will do for it.
    """

    def digest(values: pa.ChunkedArray) -> np.ndarray:
        cells = values.to_pandas()
        cells = cells.map(str) if types.is_nested(values.type) else cells
        return np.asarray(pd.util.hash_pandas_object(cells, index=False)).view(np.int64)

    columns = (rows[key] for key in keys)
    return [each if each.type in _HASHED_AS_THEY_ARE else digest(each) for each in columns]


def _as_java_writes(number: np.floating) -> str:
    if not np.isfinite(number):
        return str(number).replace("inf", "Infinity").replace("nan", "NaN")
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return np.format_float_positional(number, trim="0")
    digits, _, exponent = np.format_float_scientific(number, trim="0").partition("e")
    return f"{digits}E{int(exponent)}"
