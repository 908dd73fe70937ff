"""Convert from pandas in one way, for training, new rows and the estimators alike."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.errors import InputError
from personas.ingest import cells


def to_arrow(frame: pd.DataFrame, wanted: Mapping[str, str]) -> pa.Table:
    """Convert a frame to Arrow. `wanted` maps the names to give to the frame's own, as text."""
    counts = Counter(map(str, frame.columns))
    if repeated := next((there for there in wanted.values() if counts[there] > 1), None):
        raise InputError(f"several columns are called {repeated!r}; keep one")
    labels = {str(label): label for label in frame.columns}
    columns = {}
    for name, there in wanted.items():
        try:
            columns[name] = _array(frame[labels[there]])
        except UnicodeError as error:
            raise InputError(f"column {there!r} holds text that is not valid Unicode") from error
    return pa.table(columns)


def _array(column: pd.Series) -> pa.Array:
    """Convert a column to a type that Spark has too."""
    match column.dtype:
        case pd.SparseDtype():
            return _array(column.sparse.to_dense())
        case pd.CategoricalDtype(categories=levels):
            codes = column.cat.codes.to_numpy()
            return _array(levels.to_series()).take(pa.array(codes, mask=codes < 0))
        case pd.PeriodDtype():
            return _array(column.dt.start_time)
        case pd.IntervalDtype():
            return _as_text(column)
    cells_given = column.to_numpy() if column.dtype in (float, int) else column  # which is quicker
    if column.dtype == object:  # Arrow takes lists of any numbers, but arrays of only one type
        cells_given = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column]
    try:
        values = pa.array(cells_given, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed, as in 1, 2 and "3+"
        return _as_text(column)
    if pa.types.is_duration(values.type):
        return cells.to_numbers(values)
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.timestamp("us", values.type.tz), safe=False)
    if pa.types.is_time(values.type) or pa.types.is_null(values.type):
        return _as_text(column)
    if pa.types.is_float16(values.type):  # which pyarrow casts only from version 16
        return pa.array(np.asarray(values, np.float32), from_pandas=True)
    return values


def _as_text(column: pd.Series) -> pa.Array:
    return pa.array(list(map(str, column)), pa.string(), mask=column.isna().to_numpy(bool))
