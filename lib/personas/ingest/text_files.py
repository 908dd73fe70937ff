"""Open CSV or JSON files as a source. They are read once, and their lines are stashed."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import pyarrow as pa

from personas.config import CsvSettings
from personas.engine import Scratch, Table
from personas.errors import InputError
from personas.filesystem import files
from personas.ingest import csv_parts
from personas.ingest.csv_layout import MAX_CELL_CHARACTERS, Layout, read_layout, read_text
from personas.ingest.csv_lines import BROKEN, LINE, LINES, NOTE, ROW, read_lines
from personas.ingest.csv_sections import check_one_table
from personas.ingest.names import distinct, find
from personas.ingest.source import Source

_SMALL_BYTES = 4 << 20  # the driver searches so much for a second table, even without a sign of one
_NOTES_A_FILE = 30


def open_csv(locations: list[str], settings: CsvSettings, scratch: Scratch) -> Source:
    with ThreadPoolExecutor() as threads:
        found = threads.map(lambda location: read_layout(location, settings), locations)
        layouts = dict(zip(locations, found, strict=True))
        size = sum(threads.map(files.size, locations))
        cut = threads.map(lambda at: csv_parts.Part.all_of(at, layouts[at], settings), locations)
        parts = [part for own in cut for part in own]

    @cache
    def check_tables() -> None:
        for location, layout in layouts.items():
            check_one_table(location, settings, layout)

    if size <= _SMALL_BYTES:
        check_tables()
    names, places = _united(layouts)

    def read(numbers: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for part in (parts[number] for batch in numbers for number in batch["id"].to_pylist()):
            yield from read_lines(part, places[part.layout])

    tasks = min(len(parts), max(scratch.engine.cores, size // csv_parts.PART_BYTES + 1))
    lines = scratch.stash(scratch.engine.numbers(len(parts), tasks).stream(read, LINES))
    skipped = _count_skipped(lines, locations, settings, "do not fit the header", check_tables)
    rows = lines.where("kind", "==", ROW).select(LINE)
    return Source(rows, names, layouts[locations[0]].separator, skipped, _set_aside(lines))


def open_json(locations: list[str], settings: CsvSettings, scratch: Scratch) -> Source:
    if not csv_parts.is_utf8(settings):
        raise InputError(f"{locations[0]} holds JSON lines, which must be UTF-8; save it so")
    opened, lines = scratch.engine.open_json(locations, scratch)
    skipped = _count_skipped(lines, locations, settings, "are not JSON objects")
    rows = scratch.stash(opened.rows)
    return replace(Source.of(opened), rows=rows, skipped=skipped, set_aside=_set_aside(lines))


def _united(layouts: dict[str, Layout]) -> tuple[list[str], dict[Layout, list[int | None]]]:
    """Return the columns of all the files, and for each layout, its own place for each column."""
    names: list[str] = []
    headers: dict[Layout, dict[str, int]] = {}
    for location, layout in layouts.items():
        if layout in headers:
            continue
        own = distinct(layout.header)
        others = [name for name in names if name not in own]
        own = [name if name in names else find(name, others) or name for name in own]
        if names and sum(name in names for name in own) < len(own) / 2:
            raise InputError(
                f"{location} has other columns than {next(iter(layouts))}; "
                "give --input a glob that matches only one table's files"
            )
        names += [name for name in own if name not in names]
        headers[layout] = {name: at for at, name in enumerate(own)}
    return names, {layout: list(map(own.get, names)) for layout, own in headers.items()}


def _set_aside(lines: Table) -> Table:
    return lines.where("kind", "in", (NOTE, BROKEN)).select("kind", "file", "text")


def _count_skipped(
    lines: Table,
    locations: list[str],
    settings: CsvSettings,
    fault: str,
    on_words: Callable[[], None] = lambda: None,
) -> dict[str, int]:
    """Count the notes and the broken lines, and refuse if they are too many.

    `on_words` is called if a few lines have words in place of their numbers.
    """
    summary = lines.aggregate(
        ["kind", "wordy"],
        count=("sum", "lines"),
        example=("min", "text"),
        longest=("max", "length"),
        garbled=("max", "garbled"),
    )
    found = summary.collect().to_pandas().sort_values("example")
    counts = found.groupby("kind")["count"].sum()
    examples = found.groupby("kind")["example"].first()
    if found["garbled"].any():
        for location in locations:  # which refuses a byte that is no text
            read_text(location, settings)
    if 0 < found.loc[found["wordy"], "count"].sum() <= _NOTES_A_FILE * len(locations):
        on_words()
    if (found.loc[found["kind"] == BROKEN, "longest"] > MAX_CELL_CHARACTERS).any():
        raise InputError(
            f"a row of the input is over the limit of {MAX_CELL_CHARACTERS:,} characters; "
            f"shorten it, or close its quote: {examples[BROKEN][:80]!r}"
        )
    total = counts.filter([ROW, NOTE, BROKEN]).sum()
    always_allowed = {NOTE: _NOTES_A_FILE * len(locations), BROKEN: settings.max_broken_share > 0}
    skipped = {kind: int(counts[kind]) for kind in always_allowed if kind in counts}
    for kind, count in skipped.items():
        if count > max(settings.max_broken_share * total, always_allowed[kind]):
            raise InputError(
                f"{count:,} of {total:,} lines {fault}, such as "
                f"{examples[kind][:80]!r}; mend them, or raise csv.max_broken_share"
            )
    return skipped
