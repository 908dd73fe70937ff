"""Split the records of a text file into cells, without the spaces that lie outside quotes."""

import csv
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from personas.ingest.csv_layout import Layout
from personas.ingest.csv_parts import QUOTED

# Unicode keeps this one out of text. It marks a space beside a quote, which may be part of a cell.
_GUARD = "\ufffe"
_STAND_IN = "\x1e"  # for a separator that is not ASCII, which Arrow cannot split on


def read_cells(text: str, layout: Layout) -> tuple[list[pa.Array], list[tuple[str, list[str]]]]:
    """Return the records that fit the header, by column, and each other's text with its cells."""
    separator, misfits = layout.separator, list[str]()
    padding, names = " \t".replace(separator, ""), [str(at) for at in range(len(layout.header))]
    if " " in padding:
        text = _guarded(text, separator)
    delimiter = separator if separator.isascii() else _STAND_IN
    content = text.replace(separator, delimiter).encode() + b"\n"

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        misfits.append(row.text.replace(delimiter, separator))
        return "skip"

    def restored(column: pa.ChunkedArray) -> pa.Array:
        cells = pc.ascii_trim(column.combine_chunks(), padding)
        for mark, meaning in (_GUARD, ""), (_STAND_IN * (delimiter != separator), separator):
            if mark and mark.encode() in (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
                cells = pc.replace_substring(cells, mark, meaning)
        return cells

    table = pyarrow.csv.read_csv(
        pa.py_buffer(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content)),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )
    return list(map(restored, table.columns)), list(_split(misfits, separator, padding))


def _guarded(text: str, separator: str) -> str:
    """Drop the spaces before a cell's opening quote, and guard those at the ends of its text."""
    between = re.escape(separator)
    if ' "' in text and re.search(rf'[{between}\r\n] +"', text):
        text = re.sub(rf"(?<![^{between}\r\n]) *+({QUOTED})", r"\1", text)
    return text.replace('" ', f'"{_GUARD} ').replace(' "', f' {_GUARD}"')


def _split(records: list[str], separator: str, padding: str) -> Iterator[tuple[str, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), *map(len, records), 0))
    for record in records:
        cells = next(csv.reader([record], delimiter=separator), [])
        yield (
            record.replace(_GUARD, ""),
            [each.strip(padding).replace(_GUARD, "") for each in cells],
        )
