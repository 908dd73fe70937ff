"""Open the user's table: CSV, JSON or Parquet files, a Delta folder, or a catalog table."""

import glob
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa

from personas.config import CsvSettings
from personas.engine import Engine, Opened, Scratch, delta
from personas.errors import InputError
from personas.filesystem import catalog, files
from personas.ingest import parquet_files, text_files
from personas.ingest.column_kinds import check_width
from personas.ingest.csv_layout import read_layout
from personas.ingest.file_formats import format_of
from personas.ingest.from_pandas import to_arrow
from personas.ingest.names import distinct
from personas.ingest.parquet_files import Footer, WrittenAs
from personas.ingest.source import Source

_MOST_TASKS = 1_000


def open_source(location: str, settings: CsvSettings, scratch: Scratch) -> Source:
    """Open a table or files. What is costly to read is kept in `scratch`, and so read once."""
    with scratch.engine.reading(location):
        if _is_table(location):
            return open_table(scratch.engine, location)
        found = _data_files(location)
        if format_of(found[0], settings) == "parquet":
            return _open_parquet(location, found, scratch)
        with ThreadPoolExecutor() as threads:
            formats = set(threads.map(lambda each: format_of(each, settings), found))
        if len(formats) > 1:
            raise InputError(
                f"{location} has files of several formats; give a glob for one of them"
            )
        open_files = text_files.open_json if formats == {"json"} else text_files.open_csv
        return open_files(found, settings, scratch)


def open_table(engine: Engine, location: str) -> Source:
    if not engine.is_table(location):
        raise InputError(f"there is no table or file called {location}; check --input")
    return Source.of(engine.open_table(location)).as_stored()


def from_pandas(frame: pd.DataFrame, scratch: Scratch) -> Source:
    """Convert through a file, since each Spark's own conversion refuses some types."""
    check_width(len(frame.columns))
    slots = [f"c{position}" for position in range(len(frame.columns))]
    table = to_arrow(frame.set_axis(slots, axis=1), dict(zip(slots, slots, strict=True)))
    opened = Opened(scratch.table_of(table), list(map(str, frame.columns)))
    return Source.of(opened).as_stored(WrittenAs.of(frame))


def list_files(location: str) -> dict[str, str]:
    """List the data files of a file, folder or glob, each with a stamp that changes with it."""
    filesystem, path = files.locate(location)
    roots = [path] if filesystem.exists(path) or not glob.has_magic(path) else filesystem.glob(path)
    found = {}
    for root in roots:
        for name, details in filesystem.find(root, detail=True).items():
            below = name.removeprefix(root) if root == path else name[root.rfind("/") :]
            if not re.search(r"/(?!_delta_log/\d+\.json$)[._]|/$", below):
                stamp = details.get("ETag") or details.get("mtime")
                found[files.location_of(name, location, path)] = f"{details['size']} {stamp}"
    if not found:
        raise InputError(f"there is no data at {location}; check --input")
    return dict(sorted(found.items()))


def version(engine: Engine, location: str) -> str | None:
    """Return a stamp that changes when the table does. A view has none."""
    return engine.version(location) if _is_table(location) else files.stamp(list_files(location))


@contextmanager
def unchanged(location: str | None) -> Iterator[None]:
    """Refuse files that change while they are read. A table is read as one snapshot anyway."""
    if location is None or _is_table(location):
        yield
        return
    before = list_files(location)
    try:
        yield
    finally:
        if list_files(location) != before:
            raise InputError(f"{location} changed while it was being read; run the command again")


def size_of(location: str) -> int:
    """Return the size in bytes, as far as that is known without Spark."""
    if catalog.is_name(location):
        return 0
    return sum(int(stamp.split()[0]) for stamp in list_files(location).values())


def peek_names(location: str, settings: CsvSettings) -> list[str] | None:
    """Return the columns of a single text file, which need no Spark to find."""
    if _is_table(location):
        return None
    first, *others = _data_files(location)
    if others or format_of(first, settings) != "csv":
        return None
    return distinct(read_layout(first, settings).header)


def _is_table(location: str) -> bool:
    """Tell whether a location is a Delta or catalog table.

    A catalog name counts even if nothing has it, since it cannot be a file.
    """
    return catalog.is_name(location) or delta.is_table(location)


def _data_files(location: str) -> list[str]:
    """List the files that hold rows. Spark leaves empty part files beside the full ones."""
    stamps = list_files(location)
    return [name for name, stamp in stamps.items() if not stamp.startswith("0 ")] or list(stamps)


def _open_parquet(location: str, found: list[str], scratch: Scratch) -> Source:
    """Read the files by Spark's own reader where that can, and else by Arrow's."""
    with ThreadPoolExecutor() as threads:
        footers = list(threads.map(Footer.read, found))
    zones = {name: zone for each in footers for name, zone in each.written_as.zones.items()}
    written_as = WrittenAs(zones, footers[0].written_as.codes)
    if all(each.is_plain for each in footers) and parquet_files.agree(footers):
        return Source.of(scratch.engine.open_parquet(location)).as_stored(written_as)

    schema = parquet_files.common_schema(footers, location)
    check_width(len(schema))
    slots = pa.schema(each.with_name(f"c{at}") for at, each in enumerate(schema))
    groups = [(each.location, number) for each in footers for number in range(each.row_groups)]

    def read(numbers: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for file, row_group in (groups[at] for batch in numbers for at in batch["id"].to_pylist()):
            for columns in parquet_files.batches(file, row_group, schema, location):
                yield pa.table(columns, schema=slots)

    rows = scratch.engine.numbers(len(groups), min(len(groups), _MOST_TASKS)).stream(read, slots)
    return Source.of(Opened(scratch.stash(rows), schema.names)).as_stored(written_as)
