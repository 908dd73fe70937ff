import csv
import gzip
import io
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from personas.config import CsvSettings
from personas.ingest import csv_parts
from personas.ingest.csv_layout import Layout, read_layout
from personas.ingest.sources import open_source

CELLS = st.text('a,"\n ', max_size=6)


def written(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5))
def test_no_cut_falls_inside_a_record(some):
    records = [written([(number, *some[number % len(some)])]) for number in range(40)]
    starts, text = set(itertools.accumulate(map(len, records))), b"".join(records)
    layout = Layout(",", "\n", ("a", "b", "c"), (), False, False)
    for offset in range(sum(map(len, records[:5]))):
        assert offset + csv_parts.record_start(text[offset:], layout) in starts


@pytest.mark.parametrize("name", ["large.csv", "large.csv.gz"])
@pytest.mark.parametrize("stray", [b"", b'7,5" nail,x\r\n'])
def test_a_file_reads_the_same_in_parts(scratch, tmp_path, monkeypatch, stray, name):
    rows = [written([(at, f'line\n"{at}",\n', "é" * (at % 9))]) for at in range(600)]
    rows[150:310] = [row + stray for row in rows[150:310]]  # where no cut can be proven
    content = b"id,note,word\n" + b"".join(rows) + b"1,2,3,4\n"
    (path := tmp_path / name).write_bytes(gzip.compress(content) if "gz" in name else content)

    whole = open_source(str(path), CsvSettings(), scratch)
    monkeypatch.setattr(csv_parts, "PART_BYTES", 3_000)
    cut = open_source(str(path), CsvSettings(), scratch)

    parts = csv_parts.Part.all_of(str(path), read_layout(str(path), CsvSettings()), CsvSettings())
    assert sum(len(list(part.texts())) for part in parts) > 3
    assert cut.rows.collect().sort_by("line") == whole.rows.collect().sort_by("line")
    assert cut.rows.count() == 600 + 160 * bool(stray)
    assert cut.set_aside.collect()["text"].to_pylist() == ["1,2,3,4"]
