"""Spell and hash a row's id without Spark, just as `spark/ingest/identity.py` does on it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

_SPARKS_SEED = 42


def id_text(ids: pa.Array, as_number: bool = False) -> pa.Array:
    """Return each id, whether it came as `3` or `3.0`; and with `as_number`, as `003`."""
    if pa.types.is_floating(ids.type):  # Arrow would write large ones with an exponent
        ids = pa.array(map(np.format_float_positional, ids.to_numpy(zero_copy_only=False)))
        ids = pc.utf8_rtrim(ids, ".")
    elif pa.types.is_timestamp(ids.type):
        written = ids.cast(pa.timestamp("us")).cast(pa.string())
        ids = pc.replace_substring_regex(written, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    pattern = rf"^(-?){'0*' * as_number}(\d+)(\.0+)?$"
    return pc.replace_substring_regex(ids.cast(pa.string()), pattern, r"\1\2")


def row_keys(ids: pa.Array, are_numbers: bool) -> np.ndarray:
    """Return the numbers by which a model remembers these rows."""
    is_text = pa.types.is_string(ids.type)
    texts = ids if is_text and not are_numbers else id_text(ids, are_numbers)
    if pa.types.is_floating(ids.type) and not are_numbers:  # earlier formats hashed `3.0`
        texts = pa.array(map(str, ids.to_pylist()))
    hashes = (xxhash.xxh64_intdigest(each.encode(), _SPARKS_SEED) for each in texts.to_pylist())
    return np.fromiter(hashes, np.uint64, len(ids)).view(np.int64)
