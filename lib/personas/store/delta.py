"""Read a Delta folder in this process, with no JVM."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pyarrow as pa

from personas.errors import RunError
from personas.filesystem.locations import for_python

RowFilter = Callable[[pa.RecordBatch], np.ndarray]


def read(
    location: str, columns: Collection[str] | None = None, keep: RowFilter | None = None
) -> pa.Table:
    """Return those of the `columns` that it has, for the rows that `keep` marks."""
    from deltalake import DeltaTable  # executors need not load it
    from deltalake.exceptions import DeltaError

    path = for_python(location)
    is_plain = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")  # as boto allows
    try:
        table = DeltaTable(
            Path(path).as_uri() if path.startswith("/") else path,
            storage_options={"allow_http": "true"} if is_plain else None,
        )
        fields = pa.schema(table.schema().to_arrow())
        schema = pa.schema(each for each in fields if columns is None or each.name in columns)
        # Asked for no schema, it gives text as views, which pyarrow 15 does not know.
        batches = pa.RecordBatchReader.from_stream(table.scan(schema.names), schema)
        return pa.Table.from_batches(
            (batch.filter(keep(batch)) if keep else batch for batch in batches), schema
        )
    except (DeltaError, OSError) as error:
        raise RunError(f"{location} cannot be read: {str(error).splitlines()[0]}") from error
