"""Read and write a Delta folder in this process, with no JVM."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from personas.errors import RunError
from personas.filesystem import files
from personas.filesystem.locations import for_python

RowFilter = Callable[[pa.Table], np.ndarray]

MAPPING = {"delta.columnMapping.mode": "name"}

_ODD_NAME = re.compile(r"[ ,;{}()\n\t=]")
_KEEPS_THE_ROWS = re.compile("OPTIMIZE|VACUUM|TBLPROPERTIES|COMPUTE STATS|UPGRADE PROTOCOL")


class Refused(Exception):
    """Signal that a write has lost a race, or needs a feature that only Spark's writer knows."""


@dataclass(frozen=True)
class Snapshot:
    """Hold one version of a table. Its rows are read only when asked for."""

    location: str
    table: Any
    schema: pa.Schema

    @classmethod
    def at(cls, location: str, columns: Collection[str] | None = None) -> "Snapshot":
        """Open the latest version, with those of the `columns` that it has."""
        from deltalake import DeltaTable  # executors need not load it

        is_plain = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")  # as boto allows
        options = {"allow_http": "true"} if is_plain else None
        with _reading(location):
            table = DeltaTable(_uri(location), storage_options=options)
            fields = pa.schema(table.schema().to_arrow())
        types = {each.name: each.type for each in fields if columns is None or each.name in columns}
        return cls(location, table, pa.schema(types))

    def batches(self) -> Iterator[pa.Table]:
        with _reading(self.location):
            # Asked for no schema, it gives text as views, which pyarrow 15 does not know.
            stream = self.table.scan(self.schema.names)
            yield from map(pa.table, pa.RecordBatchReader.from_stream(stream, self.schema))


def read(
    location: str, columns: Collection[str] | None = None, keep: RowFilter | None = None
) -> pa.Table:
    """Return those of the `columns` that it has, for the rows that `keep` marks."""
    stored = Snapshot.at(location, columns)
    kept = (batch.filter(keep(batch)) if keep else batch for batch in stored.batches())
    return pa.concat_tables(list(kept) or [stored.schema.empty_table()])


def replace(rows: pa.Table, location: str, where: tuple[str, str] | None = None) -> None:
    """Replace a table's rows in one commit, or only those `where` a column has this text."""
    # In hexadecimal, no text can be taken for more of the SQL.
    condition = where and f"{where[0]} = decode('{where[1].encode().hex()}', 'hex')"
    is_mapped = needs_mapping(pa.struct(rows.schema)) and not is_table(location)
    options = {"predicate": condition, "configuration": MAPPING if is_mapped else None}
    _write(rows, location, mode="overwrite", **options)


def append(rows: pa.Table, location: str) -> None:
    _write(rows, location, mode="append")


def _write(rows: pa.Table, location: str, **options: Any) -> None:
    from deltalake import write_deltalake
    from deltalake.exceptions import DeltaError

    try:
        write_deltalake(_uri(location), rows, **options)
    except (DeltaError, OSError) as error:
        raise Refused(f"only its writer can change {location}") from error


def needs_mapping(kind: pa.DataType) -> bool:
    """Tell whether a struct has a name that Delta allows only in a table with `MAPPING`."""
    return pa.types.is_struct(kind) and any(
        _ODD_NAME.search(field.name) or needs_mapping(field.type) for field in kind
    )


def _uri(location: str) -> str:
    return Path(path).as_uri() if (path := for_python(location)).startswith("/") else path


@contextmanager
def _reading(location: str) -> Iterator[None]:
    from deltalake.exceptions import DeltaError

    try:
        yield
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
