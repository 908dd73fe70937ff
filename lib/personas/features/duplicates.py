"""Keep rows with equal features in one split, since one would give the other away."""

import sys

import numpy as np
import pyarrow as pa

from personas.features.encoding import Encoding
from personas.ingest.schema import Column

_COMMON_SHARE, _COMMON_ROWS = 0.01, 10


def compared(parsed: pa.Table, columns: list[Column]) -> list[Column]:
    """Return the columns that become features, less any that might only number the rows."""
    return plain_encoding(parsed, columns).columns + [each for each in columns if each.is_text]


def plain_encoding(parsed: pa.Table, columns: list[Column]) -> Encoding:
    """Encode the columns that are neither free text nor a possible id."""
    others = [each.model_copy(update={"declared": False}) for each in columns if not each.is_text]
    return Encoding.fit(parsed, others, total_rows=sys.maxsize)


def is_common(counts: np.ndarray, rows: int) -> np.ndarray:
    """Tell whether so many are alike that new rows will be like them too. Those may be parted."""
    return np.asarray(counts > max(_COMMON_SHARE * rows, min(_COMMON_ROWS, rows / 10)))
