"""Keep a late row's parsed cells under their columns' names, so that any model can encode it.

The ledgers have a map from name to value for each kind of column.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import as_mask
from personas.features.reading import Parsed
from personas.ingest import names, packing
from personas.ingest.cells import SECONDS_A_DAY
from personas.ingest.schema import Column, Schema

_MAPS = {"number": "numbers", "date": "dates", "category": "texts"}
_TYPES = {"number": pa.float64(), "date": pa.timestamp("us", "UTC"), "category": pa.string()}
CELLS = tuple(_MAPS.values())


def maps_of(parsed: Parsed, columns: Sequence[Column]) -> dict[str, pa.Array]:
    """Return the `CELLS` of a parsed batch, for these of its columns."""
    rows, maps = len(parsed.cells), {}
    for kind, name in _MAPS.items():
        own = sorted((each for each in columns if each.kind == kind), key=_title)
        cells = [_as_time(each) if kind == "date" else each for each in parsed.as_given(own)]
        values = packing.lists_of(cells).values if own else pa.array([], _TYPES[kind])
        keys = pa.array(list(map(_title, own)), pa.string()).take(
            np.tile(np.arange(len(own)), rows)
        )
        offsets = np.arange(rows + 1, dtype=np.int32) * len(own)
        maps[name] = pa.MapArray.from_arrays(offsets, keys, values)
    return maps


def has(batch: pa.Table, columns: Sequence[Column]) -> np.ndarray:
    """Mark the rows that were stored with all of these cells, even as empty ones."""
    # One pass over the names, since a look-up for each column takes the square of the width.
    is_whole = np.ones(len(batch), bool)
    for kind, name in _MAPS.items():
        maps = batch[name].combine_chunks()
        titles = pa.array({_title(each) for each in columns if each.kind == kind}, pa.string())
        so_far = np.cumsum(np.r_[0, as_mask(pc.is_in(maps.keys, titles))])
        is_whole &= np.diff(so_far[np.asarray(maps.offsets)]) >= len(titles)
    return is_whole


def parsed(
    batch: pa.Table, schema: Schema, others: Mapping[str, pa.ChunkedArray] | None = None
) -> Parsed:
    """Read the schema's columns from the `CELLS`, unless they are among the `others`."""
    cells = {
        c.title: pc.map_lookup(batch[_MAPS[c.kind]], _title(c), "first") for c in schema.columns
    }
    # Each element of an array was stored as a cell of its own.
    flat = (
        each.model_copy(update={"name": each.title, "element": None}) for each in schema.columns
    )
    schema = schema.model_copy(update={"columns": tuple(flat), "spellings": {}})
    return Parsed(schema, pa.table(cells | dict(others or {})))


def _as_time(days: pa.Array) -> pa.Array:
    microseconds = pc.multiply(pc.multiply(days, SECONDS_A_DAY), 1e6)
    rounded = pc.round(microseconds, round_mode="half_towards_infinity")
    return rounded.cast(pa.int64(), safe=False).cast(_TYPES["date"])


def _title(column: Column) -> str:
    return names.normalise(column.name) + column.title.removeprefix(column.name)
