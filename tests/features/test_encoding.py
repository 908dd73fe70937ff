import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pytest

from personas.errors import InputError
from personas.features.decoding import Decoder
from personas.features.encoding import Encoding, identities, level_codes
from personas.features.leaks import find_leaks
from personas.ingest.column_kinds import adapt_schema, infer_schema
from personas.ingest.levels import as_learnt, readable
from personas.ingest.spellings import Hints


def learn(columns, hints=None, **options):
    table = pa.table(columns)
    schema, _ = infer_schema(table, hints or Hints())
    encoding = Encoding.fit(schema.parse(table), list(schema.columns), len(table), **options)
    return encoding, lambda new: encoding.transform(schema.parse(pa.table(new)))


def test_useless_columns_are_left_out_with_a_reason():
    encoding, _ = learn(
        {
            "price": [n * n for n in range(100)],
            "same": ["x"] * 100,
            "nothing": [None] * 100,
            "serial": range(100),
            "customer_id": [n * 977 for n in range(100)],
            "code": [f"k{n}" for n in range(100)],
            "remark": [f"this is remark number {n % 50} of many" for n in range(100)],
            "sparse": [1.5, 2.5, None, None] * 25,
        },
        max_empty_share=0.05,
    )
    assert [column.name for column in encoding.columns] == ["price"]
    assert {name: why.split(":")[0] for name, why in encoding.left_out.items()} == {
        "same": "constant",
        "nothing": "empty",
        "serial": "id-like",
        "customer_id": "id-like",
        "code": "id-like",
        "remark": "free text",
        "sparse": "over 5% empty",
    }


def test_a_declared_type_keeps_an_id_like_column():
    encoding, _ = learn({"step": range(100)}, Hints(types={"step": "number"}))
    assert not encoding.left_out


def test_odd_values_get_finite_codes():
    _, encode = learn({"a": [10.0, 20, 20, 30], "b": ["x", "x", "y", "y"]})
    odd = {"a": [20, None, np.inf, -1e308], "b": ["Y", None, "new", "x"]}
    assert encode(odd).tolist() == [[0.5, 0.5], [-1, -1], [1.5, 1], [-0.5, 0]]


def test_one_outlying_value_does_not_flatten_the_rest():
    _, encode = learn({"a": [*np.linspace(0, 1, 5_000), -1e30]})
    assert np.ptp(encode({"a": [0.0, 1.0]})) > 0.05


def test_dates_gain_the_calendar_parts_that_repeat():
    columns = {"t": ["2020-01-06 06:00", "2021-12-05 18:00"], "m": ["Jan-2020", "Mar-2020"]}
    encoding, _ = learn(columns)
    parts = [(f.column.name, f.part, f.low, f.high) for f in encoding.features if f.part != "value"]
    assert parts == [("t", "month", 1, 12), ("t", "weekday", 0, 6), ("t", "hour", 6, 18)]


def test_a_far_future_date_is_fine():
    columns = {"ends": [dt.date(2020, 1, 1), dt.date(9999, 12, 31)]}
    assert learn(columns)[1](columns)[:, 0] == pytest.approx([0, 1], abs=0.05)


def test_sixty_thousand_levels_are_told_apart():
    columns = {"a": [f"k{n}" for n in range(60_000)] * 2}
    assert len(np.unique(learn(columns)[1](columns))) == 60_000


def test_only_a_telling_column_is_a_leak():
    label, noise = np.random.default_rng(0).random((2, 500))
    columns = {"leak": np.exp(label), "helps": label + noise}
    encoding, encode = learn(columns)
    assert list(find_leaks(encoding, encode(columns), label)) == ["leak"]


@pytest.mark.parametrize("sentinels", [[-999999999], [-999999999] * 300, [-1e9, -8e8, 1e9] * 9])
@pytest.mark.parametrize("values", [[20.0, 21, 22, 25], list(np.linspace(20, 25, 200))])
def test_sentinels_leave_the_range_to_the_other_values(values, sentinels):
    _, encode = learn({"a": values * 2 + sentinels})
    assert encode({"a": [20, 22.5, 25, -999999999]})[:, 0].tolist() == [0, 0.5, 1, -0.5]


def test_a_long_tail_is_no_sentinel():
    values = np.random.default_rng(0).lognormal(0, 2, 500)
    encoding, encode = learn({"a": values})
    decoded = Decoder(encoding, {}).values(encode({"a": values}), 0)
    np.testing.assert_allclose(decoded, values, rtol=1e-4, atol=1e-3)


def test_a_date_that_stands_for_never_leaves_the_range_to_the_others():
    _, encode = learn({"a": [f"2020-01-0{day}" for day in range(1, 6)] + ["9999-12-31"]})
    assert encode({"a": ["2020-01-03", "9999-12-31"]}).tolist() == [[0.5], [1.5]]


def test_a_rare_level_is_masked_and_still_matched():
    encoding, encode = learn({"a": ["Town"] * 5 + ["Farm"] * 4 + ["007"] * 2 + ["once"]})
    [feature] = encoding.features
    assert readable(feature.levels) == ["town"]
    assert not {"farm", "007"} & set(re.findall(r"\w+", encoding.model_dump_json()))
    assert encode({"a": ["007", "FARM", "town", "once"]})[:, 0] * 3 == pytest.approx([0, 1, 2, 3])
    assert as_learnt(pa.array(["7", "8"]), feature.levels).to_pylist() == [feature.levels[0], "8"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["08:15:00", "8:15 pm", "00:00:01.5", None], [29_700, 72_900, 1.5, None]),
        (["1 days 00:01:00", "30:00:00"], [86_460, 108_000]),
        (["221.74K", "1.5M", "-2b", "$3 bn", "12"], [221_740, 1.5e6, -2e9, 3e9, 12]),
        (["1,5K", "221,74K"], [1_500, 221_740]),
    ],
)
def test_clocks_and_suffixes_are_numbers(cells, values):
    schema, _ = infer_schema(table := pa.table({"a": cells}), Hints())
    assert schema.parse(table)["v0"].to_pylist() == values


@pytest.mark.parametrize(
    ("pattern", "order"),
    [
        ("%d-%m-%y", "day_first"),
        ("%m-%d-%y", "month_first"),
        ("%y-%m-%d", "year_first"),
        ("%y/%m/%d", "year_first"),
        ("%d.%m.%y", "day_first"),
    ],
)
def test_a_year_of_two_digits_is_found_or_asked_for(pattern, order):
    days = [dt.date(2004, 3, 10) + dt.timedelta(count) for count in range(400)]
    table, numbers = pa.table({"a": [day.strftime(pattern) for day in days]}), range(12_487, 12_887)
    schema, _ = infer_schema(table, Hints())
    assert schema.parse(table)["v0"].to_pylist() == list(numbers)
    later = adapt_schema(schema, schema.columns, table[:2], Hints())
    told, _ = infer_schema(table[:2], Hints(fixed={"date": order}))
    assert later.parse(table) == told.parse(table) == schema.parse(table)
    with pytest.raises(InputError, match=r"set columns\.dates"):
        infer_schema(table[:2], Hints())


def test_versions_are_no_dates_and_a_minus_is_a_grade_beside_a_plus():
    columns = {"a": ["1.2.10", "1.3.11", "2.1.12"] * 20, "b": ["-", "0", "+"] * 20}
    encoding, _ = learn(columns | {"c": ["-", "x", "y"] * 20})
    assert [len(each.levels) for each in encoding.features] == [3, 3, 2]


@pytest.mark.parametrize(("lone", "told_apart"), [(10, 1), (100, 3)])
def test_rare_levels_are_told_apart_only_in_a_long_tail(lone, told_apart):
    encoding, encode = learn({"shop": ["a", "b", "c"] * 100 + [f"s{n}" for n in range(lone)]})
    coded = encode({"shop": ["s1", "02134", "2134", "new", "new"]})
    assert level_codes(coded[:, 0], 3).tolist() == [4] * 5
    assert Decoder(encoding, {}).values(coded, 0).tolist() == [3] * 5
    known = identities(coded[:, 0], 3)
    assert (len(set(known)), known[1], known[3]) == (told_apart, known[2], known[4])
