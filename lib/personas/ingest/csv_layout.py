"""Find a text file's separator and header from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, pairwise, takewhile
from typing import TextIO

import pyarrow as pa

from personas.config import CsvSettings
from personas.errors import InputError, OutputError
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
_QUOTED_NAMES = re.compile(r'"[^"\n]*"( "[^"\n]*")+\r?\n')  # as R's write.table has them
_MOST_METADATA_LINES = 30
_TYPED_ROWS, _TYPED_COLUMNS = 30, 8

Record = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    separator: str
    line_end: str
    header: Record
    preamble: tuple[Record, ...]  # the lines before the first row, other than the header
    rows_end_open: bool  # the rows end with a separator that the header lacks
    has_total_values: bool  # "Total" is a value in the first column, not a summary line
    has_row_names: bool = False  # the header's line lacks the first column, as R writes it
    typed: tuple[int, ...] = field(default=(), compare=False)  # the columns of numbers or dates

    @property
    def header_line(self) -> Record:
        return self.header[self.has_row_names :]


def read_layout(location: str, settings: CsvSettings) -> Layout:
    head = read_text(location, settings, _HEAD_CHARACTERS)
    given = settings.separator or (" " if _QUOTED_NAMES.match(head) else None)
    separators = [given] if given else _SEPARATORS
    tables = {separator: _records(head, separator) for separator in separators}
    separator = max(tables, key=lambda separator: _regularity(tables[separator]))
    records = tables[separator]
    if not records:
        raise InputError(f"{location} is empty; check the export that wrote it")

    width = _usual_width(records)
    check_width(width)
    if not given and _is_lined_up(head, records, width):
        raise InputError(
            f"{location} has its columns lined up with spaces; save it with commas or tabs, or if "
            "exactly one space parts them, --set 'csv.separator= '"
        )
    if settings.header is False:
        start = next(at for at, record in enumerate(records) if len(record) == width)
        header, rows = tuple(f"column_{at + 1}" for at in range(width)), records[start:]
    else:
        start = _past_metadata(records, _header_position(records, width), width)
        header, rows = records[start], records[start + 1 :]
    more = [] if settings.header is False else _more_header(rows)
    below = [row for row in rows[len(more) :] if row != header]
    has_row_names = width == len(header) + 1 and any(row[-1] for row in below if len(row) == width)
    header = ("", *header) if has_row_names else header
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
        preamble=(*records[:start], *more),
        rows_end_open=width > len(header),
        has_total_values=sum(len(row) == width and _is_total(row) for row in rows[:-1]) > 1,
        has_row_names=has_row_names,
        typed=_typed(below, width),
    )


def read_text(location: str, settings: CsvSettings, characters: int | None = None) -> str:
    """Return the start of a file.

    With no length, all of it is decoded and the last piece returned.
    """
    with opened(location, settings) as file:
        text = file.read(characters or _HEAD_CHARACTERS)
        while characters is None and (more := file.read(_HEAD_CHARACTERS)):
            text = more
    return text.removeprefix("\ufeff")


@contextmanager
def opened(location: str, settings: CsvSettings, errors: str = "strict") -> Iterator[TextIO]:
    """Open a text file in its encoding, and name the cause if it cannot be read."""
    filesystem, path = files.locate(location)
    try:
        with filesystem.open(
            path, "rt", compression="infer", encoding=settings.encoding, errors=errors, newline=""
        ) as file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{location} is not {settings.encoding} text; name its encoding, "
            "for example --set csv.encoding=cp1252"
        ) from error
    except OutputError:
        raise
    except (OSError, EOFError) as error:
        raise InputError(f"{location} cannot be read: {error}") from error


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


def _past_metadata(records: list[Record], start: int, width: int) -> int:
    """Return the real header's position, where the one at `start` heads only some metadata.

    Metadata has its own number of columns, and the header has as many as the rows at the end.
    """
    body = [row for row in records[(start + len(records) + 1) // 2 :] if len(row) == width]
    columns = max(map(_extent, body), default=0)
    if _extent(records[start]) == columns or not (typed := _typed(body, width)):
        return start
    for at, record in enumerate(records[start + 1 : start + _MOST_METADATA_LINES], start + 1):
        has_values_above = any(map(_number_share, records[start + 1 : at]))
        is_fuller = columns > _extent(records[start]) and all(record[:columns])
        is_header = _extent(record) == columns and names_columns(record, typed)
        if is_header and (has_values_above or (is_fuller and at > start + 1)):
            return at
    return start


def names_columns(record: Record, typed: tuple[int, ...]) -> bool:
    """Tell whether a record has a different word in each of the columns of numbers or dates."""
    words = [record[at] for at in typed if at < len(record) and record[at]]
    return bool(words) and all(map(_is_word, words)) and len(set(words)) == len(words)


@lru_cache(maxsize=4_096)
def _is_word(cell: str) -> bool:
    if not cell[0].isalpha() or cell.lower() in cells.EMPTY_MARKERS:
        return False
    return _kind_of(pa.array([cell])) is None


def _extent(record: Record) -> int:
    """Count the cells up to the last one that is filled."""
    return max(at for at, cell in enumerate(record) if cell) + 1


def _typed(rows: list[Record], width: int) -> tuple[int, ...]:
    """Return the first few columns that hold numbers or dates, in the first of these rows."""
    columns = enumerate(zip(*[row for row in rows if len(row) == width][:_TYPED_ROWS], strict=True))
    filled = ((at, cells.to_text(pa.array(column)).drop_null()) for at, column in columns)
    return tuple(islice((at for at, each in filled if _kind_of(each, 0.6)), _TYPED_COLUMNS))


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
    filled = len(cells.to_text(pa.array(wordy[0])).drop_null())
    is_sure = sum(counts) >= 2 or (counts and filled == 1)
    return wordy[: len(counts)] if is_sure else []


def _kind_of(filled: pa.Array, share: float = 0.9) -> str | None:
    kinds = ("number", "date") if len(filled) else ()
    return next((kind for kind in kinds if spellings.readable_share(filled, kind) > share), None)


def _is_fuller_header(record: Record, other: Record) -> bool:
    return _number_share(record) == 0 and sum(map(bool, record)) > sum(map(bool, other))


def _number_share(record: Record) -> float:
    return float(1 - cells.to_numbers(pa.array(record, pa.string())).null_count / len(record))


def _is_total(record: Record) -> bool:
    return re.match(TOTAL, record[0]) is not None
