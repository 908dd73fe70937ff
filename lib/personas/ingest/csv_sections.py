"""Refuse a text file in which a second table, with a header of its own, follows the first."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple, TextIO

from personas.config import CsvSettings
from personas.errors import InputError
from personas.ingest.csv_layout import Layout, Record, names_columns, opened

_REMEMBERED_VALUES = 1_000  # of a column
_FEW_VALUES_SHARE = 0.2


class _Line(NamedTuple):
    number: int
    cells: Record
    follows_a_gap: bool  # an empty line, and perhaps titles


def check_one_table(location: str, settings: CsvSettings, layout: Layout) -> None:
    """Read the whole file, and name a line that is a new header above rows that would fit."""
    values = defaultdict[int, set[str]](set)
    with opened(location, settings) as file, suppress(csv.Error):  # broken lines are told later
        for rows, (line, below) in enumerate(pairwise(_lines(file, layout))):
            if len(below.cells) == len(layout.header) and _is_header(
                line, below, layout, values, rows
            ):
                text = layout.separator.join(line.cells)[:60]
                raise InputError(
                    f"line {line.number:,} of {location}, {text!r}, looks like the header of "
                    "another table; keep one table in a file, with only its own header above it"
                )
            for at, cell in enumerate(line.cells if rows < _REMEMBERED_VALUES else ()):
                values[at].add(cell)


def _lines(file: TextIO, layout: Layout) -> Iterator[_Line]:
    """Yield the lines that have several cells, other than the header and what goes with it."""
    records = csv.reader(file, delimiter=layout.separator, skipinitialspace=True)
    known, follows_a_gap = {layout.header_line, *layout.preamble}, False
    for record in records:
        cells = tuple(cell.strip().removeprefix("\ufeff").strip('"') for cell in record)
        if (filled := sum(map(bool, cells))) > 1 and cells not in known:
            yield _Line(records.line_num, cells, follows_a_gap)
        follows_a_gap = filled == 0 or (follows_a_gap and filled == 1)


def _is_header(
    line: _Line, below: _Line, layout: Layout, values: dict[int, set[str]], rows: int
) -> bool:
    """Tell whether a line is the header of a second table.

    `values` has what each column held in the `rows` above.
    """
    has_names = names_columns(line.cells, layout.typed)
    if not (rows and (has_names or line.follows_a_gap)):
        return False
    if any(cell in values[at] for at, cell in enumerate(line.cells) if cell):
        return False
    familiar = len(set(line.cells) & set(layout.header) - {""})
    if has_names:
        words = sum(bool(line.cells[at]) for at in layout.typed if at < len(line.cells))
        return line.follows_a_gap or familiar > 0 or words > 1
    # Among columns of text, only this tells: those with few values begin to have new ones.
    few = [at for at in range(len(below.cells)) if len(values[at]) < _FEW_VALUES_SHARE * rows]
    changes = bool(few) and not any(below.cells[at] in values[at] for at in few)
    return familiar > 0 or (changes and not layout.typed)
