"""Columns that look like something else are read as what they are, or refused by name."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors

from personas.errors import InputError
from personas.features.encoding import Encoding
from personas.features.frame_columns import FrameColumns
from personas.features.leaks import find_leaks
from personas.ingest.column_kinds import infer_schema
from personas.ingest.spellings import Hints

DAYS = pd.date_range("2022-01-20", periods=40)
HOURS = pd.Series(pd.date_range("2022-01-20", periods=40, freq="7h"))


def read(cells, name="x"):
    table = pa.table({name: cells})
    schema, _ = infer_schema(table, Hints())
    return schema.columns[0].kind, schema.parse(table).column(0).to_pylist()


def record(column):
    return FrameColumns.of(pd.DataFrame({"x": column})).learnt()


@pytest.mark.parametrize(
    "cells",
    [
        ["0117", "117", "204"],
        ["1234567890123456789", "1234567890123456788"],
        ["3m", "6m", "12m", "2t", "3t"],
        [f"{row}{seat}" for row in range(1, 30) for seat in "ab"],
    ],
)
def test_codes_stay_apart(cells):
    assert read(cells * 5) == ("category", cells * 5)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["007", "012", "120"], [7, 12, 120]),
        (["1.2K", "6M", "2T"], [1_200, 6e6, 2e12]),
        (["0.98 m", "1.2m", "2"], [0.98, 1.2, 2]),
        (["950,000", "1.2m"], [950_000, 1.2e6]),
        (["$0.98 m", "$1.2 m"], [980_000, 1.2e6]),
        ([f"{each}K" for each in range(1, 50)], list(range(1_000, 50_000, 1_000))),
        ([20_000_000, 20_350_000, 19_990_000], [20_000_000, 20_350_000, 19_990_000]),
        ([200_001, 200_002, 201_011], [200_001, 200_002, 201_011]),
    ],
)
def test_numbers_stay_numbers(cells, numbers):
    assert read(cells) == ("number", numbers)


@pytest.mark.parametrize(
    ("times", "pattern", "kind"),
    [
        (DAYS, "%Y%m%d", int),
        (DAYS, "%Y%m%d", float),
        (DAYS, "%Y%m%d", str),
        (pd.date_range("2021-01-01", periods=14, freq="MS"), "%Y%m", int),
        (HOURS, "%Y%m%d:%H%M", str),
        (HOURS, "%Y%m%d%H", int),
        (HOURS, "%Y%m%dT%H%M%S", str),
    ],
)
def test_dates_without_separators(times, pattern, kind):
    written = pd.Series(times).dt.strftime(pattern).astype(kind)
    assert read(written) == read(pd.Series(times))
    learnt, given = record(written), record(written).read(pd.DataFrame({"x": times}))[0]
    np.testing.assert_array_equal(learnt.read(pd.DataFrame({"x": written}))[0], given)


@pytest.mark.parametrize(
    ("name", "cells", "seconds"),
    [
        ("x", ["5:47", "25:10"], [347, 1_510]),
        ("Avg Pace", ["5:47", "6:02"], [347, 362]),
        ("x", ["19:59", "21:00", "1:00:05"], [1_199, 1_260, 3_605]),
        ("x", ["1:02.5", "0:59.0"], [62.5, 59]),
        ("x", ["5:47", "23:10"], [20_820, 83_400]),
        ("x", ["08:15", "17:30:10"], [29_700, 63_010]),
        ("hours worked", ["37:30", "8:00"], [135_000, 28_800]),
    ],
)
def test_minutes_and_seconds_are_told_from_hours_and_minutes(name, cells, seconds):
    assert read(cells, name) == ("number", seconds)


@pytest.mark.parametrize(
    ("name", "first", "is_kept"),
    [
        ("Year", 1880, True),
        ("Jahr", 1880, True),
        ("week", 1, True),
        ("n", 1, False),
        ("id", 1880, False),
    ],
)
def test_a_column_that_counts_time_is_no_id(name, first, is_kept):
    table = pa.table({name: range(first, first + 140)})
    schema, _ = infer_schema(table, Hints())
    assert bool(Encoding.fit(schema.parse(table), list(schema.columns), 140).features) == is_kept


@pytest.mark.parametrize("digits", [[10, 20, 30], ["10", "20", "30"]])
def test_a_pandas_category_of_digits_is_a_category(digits):
    assert record(pd.Categorical(digits * 5)).encoding.features[0].levels == ("10", "20", "30")
    assert record(pd.Categorical(digits * 5, ordered=True)).table.columns[0].kind == "number"


@pytest.mark.parametrize("spell", [lambda times: times, lambda times: times.astype(str)])
def test_local_and_zoned_times_are_not_taken_for_each_other(spell):
    local, zoned = spell(HOURS), spell(HOURS.dt.tz_localize("Asia/Tokyo"))
    for trained, given in ((local, zoned), (zoned, local)):
        with pytest.raises(InputError, match=r"'x'.*(Asia/Tokyo|\+09:00)"):
            record(trained).read(pd.DataFrame({"x": given}))
    elsewhere = spell(HOURS.dt.tz_localize("Asia/Tokyo").dt.tz_convert("UTC"))
    same = (record(zoned).read(pd.DataFrame({"x": each}))[0] for each in (zoned, elsewhere))
    np.testing.assert_array_equal(*same)


def test_vectors_keep_their_length():
    values = np.random.default_rng(0).random((20, 4))
    learnt = record(
        [Vectors.dense(values[0]), *(Vectors.sparse(4, range(4), v) for v in values[1:])]
    )
    assert learnt.read(pd.DataFrame({"x": [*values, None]}))[0].shape == (21, 4)
    for width in (3, 5):
        with pytest.raises(
            InputError, match=f"of 4 numbers in training, and now has some of {width}"
        ):
            learnt.read(pd.DataFrame({"x": [values[0], np.ones(width)]}))


def test_a_chat_is_what_was_said_in_it():
    said = [f"add {word} twice\nit is {word}" for word in ("one", "two", "six") * 5]
    chats = [
        [{"role": role, "content": line} for role, line in zip("ua", text.split("\n"), strict=True)]
        for text in said
    ]
    in_parts = [[{"role": "u", "content": [{"type": "text", "text": said[0]}]}], *chats[1:]]
    learnt = record(chats)
    for given in (chats, in_parts):
        same = (learnt.read(pd.DataFrame({"x": each}))[0] for each in (given, said))
        np.testing.assert_array_equal(*same)
    assert "twice" in learnt.encoding.texts[0].words


@pytest.mark.parametrize("seed", range(12))
def test_a_share_of_a_long_tailed_label_is_always_a_leak(seed):
    label = np.random.default_rng(seed).lognormal(10, 2, 600)
    table = pd.DataFrame({"fee": 0.03 * label, "noise": np.roll(label, 1)})
    learnt = FrameColumns.of(table).learnt()
    assert list(find_leaks(learnt.encoding, learnt.read(table)[0], label)) == ["fee"]
