"""The quick test that picks out the records which are then looked at one by one."""

import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from personas.ingest import csv_lines
from personas.ingest.csv_layout import Layout


@st.composite
def swallowed_rows(draw):
    """Draw a record in which a stray quote has taken the next rows into one cell."""
    separator, end = draw(st.sampled_from(",;\t|^")), draw(st.sampled_from("\n\r"))
    width, cells = draw(st.integers(2, 25)), st.text("a1 .\\[é", max_size=2)
    at = draw(st.integers(0, width - 1))

    def line(count):
        return separator.join(draw(st.lists(cells, min_size=count, max_size=count)))

    lines = [line(width - at), *(line(width) for _ in range(draw(st.integers(3, 4)))), line(at + 1)]
    record = ["x"] * width
    record[at] = "x" + end.join(lines) + "x"
    return record, Layout(separator, end, ("name",) * width, (), False, False)


@given(swallowed_rows())
def test_the_quick_pattern_misses_no_record_that_has_swallowed_rows(case):
    record, layout = case
    assert csv_lines._has_swallowed_rows(record, layout)
    line, pattern = csv_lines.JOINT.join(record), csv_lines._three_wide_lines(layout)
    assert pc.match_substring_regex(line, pattern).as_py()
