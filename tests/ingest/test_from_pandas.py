import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from personas.ingest.from_pandas import to_arrow
from support import awkward_frame


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("flag", [True, None, False]),
        ("nullable flag", [True, None, False]),
        ("nullable text", ["a", None, "b"]),
        ("nothing", [None] * 3),
        ("arrays", [[1, 2], None, [3, 4]]),
        ("wait", [60, None, 0.5]),
        ("month", [dt.datetime(2020, 1, 1), None, dt.datetime(2020, 3, 1)]),
        ("band", ["(0, 5]", None, "(5, 10]"]),
        ("sparse", [0, 2, 0]),
        ("rooms", ["1", None, "3+"]),
        ("half", [0.5, None, 1]),
        ("ends", [dt.date(2020, 1, 1), None, dt.date(9999, 12, 31)]),
    ],
)
def test_each_type_keeps_its_values(name, expected):
    assert to_arrow(awkward_frame(), {name: name})[name].to_pylist() == expected


def test_half_floats_are_widened_however_pandas_holds_them():
    half = np.array([0.5, 1], np.float16)
    in_arrow = pd.arrays.ArrowExtensionArray(pa.array(half))
    frame = pd.DataFrame({"a": half, "b": pd.Series(list(half), dtype=object), "c": in_arrow})
    assert to_arrow(frame, {name: name for name in frame}).schema.types == [pa.float32()] * 3


def test_a_repeated_name_is_refused():
    with pytest.raises(ValueError, match="several columns are called '0'"):
        to_arrow(pd.DataFrame(np.eye(2), columns=[0, "0"]), {"0": "0"})
