"""Find a text file's separator and header from its first lines."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from personas.config import CsvSettings
from personas.errors import InputError
from personas.method import cells
from personas.method.inference import check_width
from personas.storage import files

MAX_CELL_CHARACTERS = 1_000_000
TOTAL = r"(?i)^(grand |sub-? ?)?(totals?|sum) ?:?$"

_SEPARATORS = (",", ";", "\t", "|")
_HEAD_CHARACTERS = 400_000
_HEAD_RECORDS = 200

Record = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    separator: str
    line_end: str
    header: Record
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
    start = _header_position(records, width)
    header, rows = records[start], records[start + 1 :]
    if _number_share(header) > 0.5 and any("." in cell for cell in header):
        raise InputError(f"{location} starts with numbers, not column names; add a header line")
    return Layout(
        separator=separator,
        line_end="\r" if "\n" not in head and "\r" in head else "\n",
        header=header,
        preamble=(*records[:start], *_units_line(rows)),
        rows_end_open=width > len(header),
        has_total_values=sum(len(row) == width and _is_total(row) for row in rows[:-1]) > 1,
    )


def read_text(location: str, settings: CsvSettings, characters: int | None = None) -> str:
    """The start of a file. With no length, all of it is decoded and the last piece returned."""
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
    """How many records split into the usual number of cells, and that number."""
    width = _usual_width(records) if records else 0
    return sum(len(record) == width > 1 for record in records), width


def _header_position(records: list[Record], width: int) -> int:
    """The first record that spans the table: titles are short, or mostly empty."""
    for position, record in enumerate(records):
        filled = [cell for cell in record if cell]
        # Exports may end the header, or every other line, with a separator.
        spans = abs(len(record) - width) <= 1 and len(set(filled)) > width / 2
        following = records[position + 1 : position + 2]
        is_caption = len(record) < width and following and _is_fuller_header(following[0], record)
        if spans and not is_caption and not (filled[0].endswith(":") and len(filled) == 2):
            return position
    return next(position for position, record in enumerate(records) if len(record) == width)


def _units_line(rows: list[Record]) -> list[Record]:
    """The first row, if it has no number and has words above several columns of numbers."""
    if len(rows) < 3 or _number_share(rows[0]) > 0:
        return []
    columns = zip(cells.to_text(pa.array(rows[0])).to_pylist(), *rows[1:], strict=False)
    above_numbers = sum(bool(word) and _number_share(tuple(rest)) > 0.9 for word, *rest in columns)
    return rows[:1] if above_numbers >= 2 else []


def _is_fuller_header(record: Record, other: Record) -> bool:
    return _number_share(record) == 0 and sum(map(bool, record)) > sum(map(bool, other))


def _number_share(record: Record) -> float:
    return float(1 - cells.to_numbers(pa.array(record, pa.string())).null_count / len(record))


def _is_total(record: Record) -> bool:
    return re.match(TOTAL, record[0]) is not None
