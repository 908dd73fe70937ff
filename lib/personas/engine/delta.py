"""Read a Delta folder and its log in this process, with no JVM."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from personas.errors import RunError
from personas.filesystem import files
from personas.filesystem.locations import for_python

RowFilter = Callable[[pa.Table], np.ndarray]

_KEEPS_THE_ROWS = re.compile("OPTIMIZE|VACUUM|TBLPROPERTIES|COMPUTE STATS|UPGRADE PROTOCOL")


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
            (batch.filter(keep(pa.table(batch))) if keep else batch for batch in batches), schema
        )
    except (DeltaError, OSError) as error:
        raise RunError(f"{location} cannot be read: {str(error).splitlines()[0]}") from error


def is_table(folder: str) -> bool:
    return bool(_log_files(folder))


def commits(folder: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each commit's number with its `operation` and `timestamp`, the newest first."""
    for name in reversed(_log_files(folder)):
        actions = map(json.loads, files.read(file := f"{folder}/_delta_log/{name}").splitlines())
        try:
            info = next((each for each in actions if "commitInfo" in each), None)
        except ValueError as error:
            raise RunError(f"{file} is damaged; restore it, or remove the table") from error
        yield int(name.removesuffix(".json")), info["commitInfo"] if info else {}


def last_change(newest_first: Iterable[tuple[int, dict[str, Any]]]) -> str | None:
    """Return a stamp of the newest commit that changed the rows."""
    for number, commit in newest_first:
        if not _KEEPS_THE_ROWS.search(commit.get("operation") or ""):
            return f"{number} {commit.get('timestamp')}"
    return None


def _log_files(folder: str) -> list[str]:
    names = [] if files.is_file(folder) else files.names_in(f"{folder}/_delta_log")
    return [name for name in names if re.fullmatch(r"\d+\.json", name)]
