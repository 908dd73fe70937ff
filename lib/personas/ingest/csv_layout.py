"""Find a text file's separator and header from its first lines."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, takewhile

import pyarrow as pa

from personas.config import CsvSettings
from personas.errors import InputError
from personas.filesystem import files
from personas.ingest import cells, spellings
from personas.ingest.column_kinds import check_width

MAX_CELL_CHARACTERS = 1_000_000
TOTAL = r"(?i)^(grand |sub-? ?)?(totals?|sum) ?:?$"

_SEPARATORS = (",", ";", "\t", "|")
_HEAD_CHARACTERS = 400_000
_HEAD_RECORDS = 200
_MOST_HEADER_LINES = 5  # below the first
_LINED_UP = re.compile(r"[-+.\d]+( +[-+.\d?]+)* {2,}[-+.\d]+")

Record = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    separator: str
    line_end: str
    header: Record
    is_named: bool  # the header is a line of the file
    preamble: tuple[Record, ...]  # the lines before the first row, other than the header
    rows_end_open: bool  # the rows end with a separator that the header lacks
    has_total_values: bool  # "Total" is a value in the first column, not a summary line


def read_layout(location: str, settings: CsvSettings) -> Layout:
    head = read_text(location, settings, _HEAD_CHARACTERS)
    separators = [settings.separator] if settings.separator else _SEPARATORS
    tables = {separator: _records(head, separator) for separator in separators}
    separator = max(tables, key=lambda separator: _regularity(tables[separator]))
    records = tables[separator]
    if not records:
        raise InputError(f"{location} is empty; check the export that wrote it")

    width = _usual_width(records)
    check_width(width)
    if not settings.separator and _is_lined_up(head, records, width):
        raise InputError(
            f"{location} has its columns lined up with spaces; save it with commas or tabs, or if "
            "exactly one space parts them, --set 'csv.separator= '"
        )
    if settings.header is False:
        start = next(at for at, record in enumerate(records) if len(record) == width)
        header, rows = tuple(f"column_{at + 1}" for at in range(width)), records[start:]
    else:
        start = _header_position(records, width)
        header, rows = records[start], records[start + 1 :]
    more = [] if settings.header is False else _more_header(rows)
    below = [row for row in rows[len(more) :] if row != header]
    if settings.header is None and _is_a_row(header, below):
        raise InputError(
            f"{location} seems to have no header, since {separator.join(header)[:60]!r} looks like "
            "a row; --set csv.header=false calls the columns column_1, column_2 and so on, and "
            "csv.header=true takes that line for their names"
        )
    return Layout(
        separator=separator,
        line_end="\r" if "\n" not in head and "\r" in head else "\n",
        header=header,
        is_named=settings.header is not False,
        preamble=(*records[:start], *more),
        rows_end_open=width > len(header),
        has_total_values=sum(len(row) == width and _is_total(row) for row in rows[:-1]) > 1,
    )


def read_text(location: str, settings: CsvSettings, characters: int | None = None) -> str:
    """Return the start of a file.

    With no length, all of it is decoded and the last piece returned.
    """
    filesystem, path = files.locate(location)
    try:
        with filesystem.open(
            path, "rt", compression="infer", encoding=settings.encoding, newline=""
        ) as file:
            text = file.read(characters or _HEAD_CHARACTERS)
            while characters is None and (more := file.read(_HEAD_CHARACTERS)):
                text = more
    except UnicodeError as error:
        raise InputError(
            f"{location} is not {settings.encoding} text; name its encoding, "
            "for example --set csv.encoding=cp1252"
        ) from error
    except (OSError, EOFError) as error:
        raise InputError(f"{location} cannot be read: {error}") from error
    return str(text).removeprefix("\ufeff")


def _records(head: str, separator: str) -> list[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), _HEAD_CHARACTERS))
    lines = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    records = [tuple(cell.strip() for cell in line) for line in lines]
    if len(head) >= _HEAD_CHARACTERS - 1 and len(records) > 1:
        records.pop()  # cut short
    return [record for record in records if any(record)][:_HEAD_RECORDS]


def _usual_width(records: list[Record]) -> int:
    counts = Counter(map(len, records))
    return max(counts, key=lambda width: (counts[width] * min(width, 3), width))


def _regularity(records: list[Record]) -> tuple[int, int]:
    """Count the records that split into the usual number of cells, and return that number too."""
    width = _usual_width(records) if records else 0
    return sum(len(record) == width > 1 for record in records), width


def _header_position(records: list[Record], width: int) -> int:
    """Return the first record that spans the table: titles are short, or mostly empty."""
    for position, record in enumerate(records):
        filled = [cell for cell in record if cell]
        # Exports may end the header, or every other line, with a separator.
        spans = abs(len(record) - width) <= 1 and len(set(filled)) > width / 2
        following = records[position + 1 : position + 2]
        is_caption = len(record) < width and following and _is_fuller_header(following[0], record)
        if spans and not is_caption and not (filled[0].endswith(":") and len(filled) == 2):
            return position
    return next(position for position, record in enumerate(records) if len(record) == width)


def _is_lined_up(head: str, records: list[Record], width: int) -> bool:
    if width > 1:  # a stray tab or comma may have parted the last column from the rest
        return sum(bool(_LINED_UP.match(record[0])) for record in records) > 0.8 * len(records)
    by_spaces = _records(head.replace("\t", " "), " ")
    regular, words = _regularity([tuple(filter(None, record)) for record in by_spaces])
    return regular > 0.8 * len(records) and (words > 2 or _number_share(by_spaces[-1]) > 0)


def _is_a_row(first: Record, rows: list[Record]) -> bool:
    """Tell whether a record is data, and no header. Names stand out above numbers and dates.

    Above text, they at least do not come again.
    """
    if first == tuple(map(str, range(len(first)))):  # as pandas numbers them
        return False
    alike, recurring = [], 0
    for cell, *below in zip(first, *(row for row in rows if len(row) >= len(first)), strict=False):
        filled = cells.to_text(pa.array(below, pa.string())).drop_null()
        recurring += bool(cell) and cell in below
        if cell.lower() not in cells.EMPTY_MARKERS and (kind := _kind_of(filled)):
            if not spellings.readable_share(pa.array([cell]), kind):
                return False
            alike.append(cell)
    return not _are_numbered(alike) if alike else recurring > len(first) / 2


def _are_numbered(names: list[str]) -> bool:
    """Tell whether the names are numbered, as years are, or the columns of an array."""
    if not all(map(str.isdecimal, names)):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(names)}
    if len(names) > 2:
        return len(steps) == 1 and steps != {0}
    return steps == {1} and not 0 < int(names[0]) < 1_000


def _more_header(rows: list[Record]) -> list[Record]:
    """Return any first rows with words above numbers or dates. They are units, or more header."""
    wordy = list(takewhile(lambda row: not _number_share(row), rows[:-2][:_MOST_HEADER_LINES]))
    if not wordy:
        return []
    columns = (pa.array(column) for column in zip(*rows[len(wordy) :], strict=False))
    kinds = [_kind_of(cells.to_text(column).drop_null()) for column in columns]

    def words_above_values(row: Record) -> int:
        above = zip(cells.to_text(pa.array(row)).to_pylist(), kinds, strict=False)
        return sum(
            not spellings.readable_share(pa.array([cell]), kind)
            for cell, kind in above
            if cell and kind
        )

    counts = list(takewhile(bool, map(words_above_values, wordy)))
    # One such word may be a slip in a row, unless all else there is empty.
    is_sure = sum(counts) >= 2 or (counts and not any(wordy[0][1:]))
    return wordy[: len(counts)] if is_sure else []


def _kind_of(filled: pa.Array) -> str | None:
    kinds = ("number", "date") if len(filled) else ()
    return next((kind for kind in kinds if spellings.readable_share(filled, kind) > 0.9), None)


def _is_fuller_header(record: Record, other: Record) -> bool:
    return _number_share(record) == 0 and sum(map(bool, record)) > sum(map(bool, other))


def _number_share(record: Record) -> float:
    return float(1 - cells.to_numbers(pa.array(record, pa.string())).null_count / len(record))


def _is_total(record: Record) -> bool:
    return re.match(TOTAL, record[0]) is not None
