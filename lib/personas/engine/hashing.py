"""Hash rows in Python exactly as Spark's `xxhash64` does, so that either side may apply a rule.

Splits, folds and stored keys all follow from these hashes, so they must never change.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh64_intdigest

MANTISSA = 2**53  # a draw has this many possible values, all of which a double can hold
_SPARKS_SEED = 42


def xxhash64(*columns: Any, salt: str | int | None = None) -> np.ndarray:
    """Hash each row of some columns of text, integers or doubles. A null is passed over."""
    seed = _SPARKS_SEED
    if salt is not None:
        is_small = isinstance(salt, int) and abs(salt) < 2**31
        [salted] = _as_bytes(pa.array([salt], pa.int32() if is_small else None))
        seed = xxh64_intdigest(salted, seed)
    hashes = np.full(len(columns[0]), seed, np.uint64)
    for column in columns:
        values = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
        filled = np.asarray(values.is_valid(), bool)
        found = map(xxh64_intdigest, _as_bytes(values.drop_null()), hashes[filled].tolist())
        hashes[filled] = np.fromiter(found, np.uint64)
    return hashes.view(np.int64)


def uniform(*columns: Any, salt: str) -> np.ndarray:
    """Return a draw in [0, 1) for each row, which depends only on its values and the salt."""
    return xxhash64(*columns, salt=salt) % MANTISSA / MANTISSA


def _as_bytes(values: pa.Array | pa.ChunkedArray) -> Any:
    if pa.types.is_string(values.type):
        return values.cast(pa.binary()).to_numpy(zero_copy_only=False)
    numbers = values.to_numpy(zero_copy_only=False) + 0  # which turns -0.0 into 0.0
    return numbers.view(f"V{numbers.itemsize}").tolist()
