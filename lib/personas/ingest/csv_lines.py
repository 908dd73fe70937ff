"""Tell the rows of a text file from its titles, totals and broken lines."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import as_batch, as_mask
from personas.ingest.cells import EMPTY_MARKERS
from personas.ingest.csv_cells import read_cells
from personas.ingest.csv_layout import MAX_CELL_CHARACTERS, TOTAL, Layout, Record
from personas.ingest.csv_parts import Part

ROW, BLANK, HEADER, NOTE, BROKEN = "row", "blank", "header", "note", "broken"
LINE, JOINT = "line", "\uffff"  # Unicode keeps this one out of text
LINE_FACTS = {
    "kind": pa.string(),
    "garbled": pa.bool_(),  # it may have a byte that is no text
    "wordy": pa.bool_(),  # it has words where numbers or dates belong, as a new header would
    "lines": pa.int32(),  # how many of the file's it spans
    # These are only of a note or a broken line.
    "text": pa.string(),
    "length": pa.int32(),
    "file": pa.string(),
}
LINES = pa.schema({LINE: pa.string(), **LINE_FACTS})

_LETTER = r"[^\W\d_]"


def read_lines(part: Part, places: list[int | None]) -> Iterator[pa.Table]:
    """Yield a part's records as `LINES`. A `LINE` has the cells at these `places`, if any."""
    layout, width = part.layout, len(part.layout.header)
    for text in part.texts():
        columns, misfits = read_cells(text.removeprefix("\ufeff"), layout)
        yield _described(columns, {}, part, places, text)
        if misfits:
            cells = zip(*((own + [""] * width)[:width] for _, own in misfits), strict=True)
            columns = [pa.array(each, pa.string()) for each in cells]
            yield _described(columns, dict(enumerate(misfits)), part, places, text)


def _described(
    columns: list[pa.Array],
    misfits: dict[int, tuple[str, list[str]]],
    part: Part,
    places: list[int | None],
    text: str,
) -> pa.Table:
    """Return the records as `LINES`, each with its kind.

    Only the few records that might not be rows are looked at one by one.
    """
    layout, count = part.layout, len(columns[0])
    line = pc.binary_join_element_wise(*("" if at is None else columns[at] for at in places), JOINT)
    is_doubtful = _might_be_no_row(columns, line, len(places), layout)
    doubtful = np.flatnonzero(is_doubtful | (bool(misfits) or JOINT in text))
    facts: dict[str, Any] = {name: np.full(count, None) for name in ("text", "length", "file")}
    facts |= {"kind": np.full(count, ROW, object), "lines": np.ones(count, np.int32)}
    records = zip(*(column.take(doubtful).to_pylist() for column in columns), strict=True)
    for at, cells in zip(doubtful.tolist(), records, strict=True):
        written, every = misfits.get(at, (None, cells))
        kind = facts["kind"][at] = kind_of(cells, every, layout)
        if kind in (NOTE, BROKEN):
            written = facts["text"][at] = written or layout.separator.join(filter(None, cells))
            facts["lines"][at] = written.count(layout.line_end) + 1
            facts["length"][at], facts["file"][at] = len(written), part.location
    wordy = _has_words([columns[at] for at in layout.typed if at < len(columns)], count)
    wordy &= (facts["kind"] == ROW) | (facts["kind"] == BROKEN)
    return as_batch({LINE: line, "garbled": "\ufffd" in text, "wordy": wordy, **facts}, LINES)


def kind_of(cells: Record, every: Sequence[str], layout: Layout) -> str:
    """Tell what a record is. `every` has all its cells, and `cells` as many as the header."""
    first, joined, extra = cells[0], "\x1f".join(filter(None, cells)), len(every) - len(cells)
    if not joined.strip("\x1f -"):
        return BLANK
    if _equals(cells, layout.header_line):
        return HEADER
    if _has_swallowed_rows(every, layout) or len(joined) > MAX_CELL_CHARACTERS or JOINT in joined:
        return BROKEN
    # A heading has one cell, which a spreadsheet pads with empty ones.
    is_sentence = len(cells) > 2 and re.match(r"\S+ \S+ \S", first)
    is_heading = joined == first and re.search(_LETTER, first) and (extra or is_sentence)
    is_total = re.match(TOTAL, first) and not re.search(_LETTER * 2, joined[len(first) :])
    is_known = any(_equals(cells, line) for line in layout.preamble)
    if is_known or is_heading or (is_total and not layout.has_total_values):
        return NOTE
    # Some exports end the header with a separator and not the rows, or the reverse.
    ends_open = layout.rows_end_open and not every[-1]
    return ROW if extra in (0, int(ends_open) if layout.header[-1] else -1) else BROKEN


def _might_be_no_row(
    columns: list[pa.Array], line: pa.Array, width: int, layout: Layout
) -> np.ndarray:
    """Mark, among others, every record that fits the header and is still no row to `kind_of`."""
    first, size = columns[0], pc.subtract(pc.binary_length(line), (width - 1) * len(JOINT.encode()))
    marks = [
        pc.equal(size, pc.binary_length(first)),
        pc.greater(size, MAX_CELL_CHARACTERS),
        pc.match_substring_regex(first, TOTAL),
        pc.match_substring_regex(line, rf"^[{JOINT}\x1f -]*$"),
        pc.match_substring_regex(line, _three_wide_lines(layout)),
    ]
    for known in (layout.header_line, *layout.preamble):
        for cells, text in [pair for pair in zip(columns, known, strict=False) if pair[1]][:1]:
            marks.append(pc.equal(pc.utf8_trim(cells, '\ufeff" '), text.strip('"')))
    return as_mask(reduce(pc.or_, marks))


def _three_wide_lines(layout: Layout) -> str:
    """Return a pattern that matches every record which `_has_swallowed_rows`, and few others."""
    end, separator = (rf"\x{{{ord(each):x}}}" for each in (layout.line_end, layout.separator))
    cells = min(len(layout.header) - 1, 20)  # a longer pattern would be slow
    return f"({end}([^{end}{separator}]*{separator}){{{cells}}}[^{end}]*){{3}}"


def _has_words(typed: list[pa.Array], count: int) -> np.ndarray:
    is_wordy = np.full(count, bool(typed))
    for cells in typed[:3]:
        if is_wordy.any():
            is_wordy &= as_mask(pc.match_substring_regex(cells, r"^\p{L}"))
            is_wordy &= ~as_mask(pc.is_in(pc.utf8_lower(cells), pa.array(EMPTY_MARKERS)))
    return is_wordy


def _equals(cells: Record, known: Record) -> bool:
    """Tell whether a record is one seen in the file's head, by its first cells and their number."""
    pairs = [(cell, text) for cell, text in zip(cells, known, strict=False) if text]
    is_same = all(cell.strip('\ufeff" ') == text.strip('"') for cell, text in pairs[:8])
    return is_same and sum(map(bool, cells)) == len(pairs)


def _has_swallowed_rows(every: Sequence[str], layout: Layout) -> bool:
    """Tell whether a stray quote has taken the rows after it into one cell.

    Such a cell has whole rows on its next three lines. A list of amounts such as $1,500,000 can
    look like that too. So in a record that fits the header, the cell must also begin with the rest
    of its own row, and end with the start of another.
    """
    whole = len(layout.header) - 1
    for at, cell in enumerate(every):
        lines = cell.strip("\r\n").split(layout.line_end) if layout.line_end in cell else []
        counts = [line.count(layout.separator) for line in lines]
        if counts[1:4] == [whole] * 3:
            ends_as_rows = counts[0] >= whole - at and counts[-1] == at
            if len(every) != len(layout.header) or (ends_as_rows and min(counts[1:-1]) >= whole):
                return True
    return False
