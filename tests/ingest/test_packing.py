import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from personas.ingest.packing import PACKED, pack, split, unpack
from personas.ingest.schema import Column, Schema

KINDS = {"amount": "number", "name": "category", "rate": "number", "note": "category"}
CELLS = {"number": st.floats(), "category": st.text()}


@given(
    st.lists(st.sampled_from(list(KINDS)), min_size=1, unique=True),
    st.lists(
        st.fixed_dictionaries({n: st.none() | CELLS[k] for n, k in KINDS.items()}), min_size=1
    ),
    st.integers(0, 3),
)
def test_any_slice_of_parsed_rows_comes_back(names, rows, start):
    schema = Schema(columns=[Column(name=name, slot=name, kind=KINDS[name]) for name in names])
    parsed = schema.parse(pa.Table.from_pylist(rows))
    packed = pa.table(pack(schema, parsed), PACKED)
    assert unpack(schema, packed[start:]).select(names).equals(parsed[start:])


def test_split_takes_the_cells_asked_for():
    lines = pa.array(["skipped|1|2", "a||c", "|é|"])[1:]
    assert [cells.to_pylist() for cells in split(lines, "|", [2, 1])] == [["c", None], [None, "é"]]
