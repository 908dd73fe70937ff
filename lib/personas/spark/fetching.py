"""Bring a table's rows here. Only one in a catalog or on HDFS needs Spark for that."""

from collections.abc import Collection, Iterable, Iterator

import pandas as pd
import pyarrow as pa

from personas.filesystem import catalog
from personas.spark import session, tables
from personas.spark.frames import collect
from personas.spark.udfs import map_arrow
from personas.store import delta


def fetch(
    location: str, columns: Collection[str] | None = None, keep: delta.RowFilter | None = None
) -> pa.Table:
    """Return those of the `columns` that it has, for the rows that `keep` marks."""
    if not (catalog.is_name(location) or location.startswith("hdfs:")):
        return delta.read(location, columns, keep)
    frame = tables.read(session.find_or_start(), location)
    frame = frame.drop(*(name for name in frame.columns if columns and name not in columns))
    if keep is None:
        return collect(frame)

    def kept(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (batch.filter(keep(batch)) for batch in batches)

    return collect(map_arrow(frame, kept, frame.schema))


def as_frame(location: str) -> pd.DataFrame:
    """Return a whole table, with its maps as dicts."""
    return fetch(location).to_pandas(maps_as_pydicts="strict")
