import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from personas.errors import InputError
from personas.ingest import names
from personas.ingest.column_kinds import MAX_COLUMNS, adapt_schema, infer_schema
from personas.ingest.spellings import Hints


def read(columns, hints=None):
    table = pa.table(columns)
    schema, _ = infer_schema(table, hints or Hints())
    return {column.title: schema.read(column, table).to_pylist() for column in schema.columns}


def test_a_clear_column_settles_an_ambiguous_one():
    assert read({"a": ["1.234"], "b": ["2,5"]}) == {"a": [1234], "b": [2.5]}
    assert read({"a": ["1.234"], "b": ["2.5"]}) == {"a": [1.234], "b": [2.5]}
    assert read({"a": ["02/01/1970"], "b": ["13/01/1970"]}) == {"a": [1], "b": [12]}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.234", "5"], r"'1\.234'.*columns\.decimal"),
        (["01/02/2024"], r"'01/02/2024'.*columns\.dates"),
        (["1.5", "2,5"], r"mixes '1\.5' with '2,5'"),
        (["13/01/2024", "01/13/2024"], "mixes"),
    ],
)
def test_what_is_ambiguous_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read({"a": cells})


def test_settings_resolve_it():
    assert read({"a": ["1.234"]}, Hints(fixed={"number": "comma"})) == {"a": [1234]}
    assert read({"a": ["70-Feb"]}) == {"a": ["70-feb"]}
    assert read({"a": ["70-Feb"]}, Hints(types={"a": "%y-%b"})) == {"a": [31]}
    assert read({"a": [19700102]}, Hints(types={"a": "%Y%m%d"})) == {"a": [1]}


def test_labels_that_look_like_numbers_stay_a_category():
    assert read({"a": ["1", "2", "3+"]}) == {"a": ["1", "2", "3+"]}


def test_a_typo_among_numbers_is_counted():
    table = pa.table({"a": [*map(str, range(50)), "about 7", "n/a"]})
    schema, _ = infer_schema(table, Hints())
    assert schema.unreadable(table, schema.parse(table)).to_pylist() == [None] * 50 + [["a"], None]


def test_arrays_become_one_column_an_element():
    assert read({"v": [[1, 2], None, [3]]}) == {"v[0]": [1, None, 3], "v[1]": [2, None, None]}


def test_other_types_are_left_out_by_name():
    _, unusable = infer_schema(pa.table({"a": [1], "blob": [b"x"]}), Hints())
    assert unusable == {"blob": "of type binary"}


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="5,000 columns"):
        read({"v": [[0] * (MAX_COLUMNS + 1)]})


@pytest.mark.parametrize(
    ("trained", "tonight"),
    [([1.5], ["high"]), (["red"], [3]), (["2020-01-01"], [5.5]), ([[1, 2]], [[1, 2, 3]])],
)
def test_a_retyped_column_is_named(trained, tonight):
    schema, _ = infer_schema(pa.table({"a": trained}), Hints())
    schema = schema.model_copy(update={"levels": {"a": ("red",)}})
    with pytest.raises(InputError, match="column 'a'"):
        adapt_schema(schema, list(schema.columns), pa.table({"a": tonight}), Hints())


def test_the_stored_spelling_settles_what_a_small_batch_cannot():
    schema, _ = infer_schema(pa.table({"a": ["13/01/1970"], "b": ["2,5"]}), Hints())
    tonight = pa.table({"a": ["02/01/1970"], "b": ["1.234"]})
    adapted = adapt_schema(schema, list(schema.columns), tonight, Hints(usual={"number": "point"}))
    assert adapted.parse(tonight).to_pydict() == {"v0": [1], "v1": [1234]}


def test_an_order_that_training_never_showed_is_not_assumed():
    schema, _ = infer_schema(pa.table({"a": ["1970-01-13"]}), Hints())
    with pytest.raises(InputError, match=r"columns\.dates"):
        adapt_schema(schema, list(schema.columns), pa.table({"a": ["02/01/1970"]}), Hints())


def test_columns_that_differed_in_training_keep_their_own_order():
    schema, _ = infer_schema(pa.table({"a": ["13/01/1970"], "b": ["01/13/1970"]}), Hints())
    tonight = pa.table({"a": ["14/01/1970"], "b": ["01/02/1970"]})
    adapted = adapt_schema(schema, list(schema.columns), tonight, Hints())
    assert adapted.parse(tonight).to_pydict() == {"v0": [13], "v1": [1]}


def test_content_hashes_follow_values_and_not_spelling():
    def hashes(columns):
        schema, _ = infer_schema(table := pa.table(columns), Hints())
        return schema.content_hash(schema.parse(table)).tolist()

    clean = hashes({"a": [1.5, 2.0, 0.0], "b": [2.0, 1.5, None], "c": ["x"] * 3})
    other = {"C": ["X "] * 3, "B": ["2", "1,5", "NA"], "A": ["1,50", "2", "-0"], "d": [None] * 3}
    assert hashes(other) == clean
    assert len(set(clean)) == 3


def test_names_forgive_case_unless_that_is_ambiguous():
    assert names.find(" Int Rate ", ["int_rate"]) == "int_rate"
    assert names.find("Rate", ["rate", "Rate"]) == "Rate"
    with pytest.raises(InputError, match="could mean"):
        names.find("RATE", ["rate", "Rate"])


@given(st.lists(st.text("aA _2", max_size=3)))
def test_a_header_keeps_one_distinct_name_a_column(header):
    assert len(set(names.distinct(header))) == len(header)


def read_tonight(trained, tonight):
    schema, _ = infer_schema(pa.table(trained), Hints())
    adapted = adapt_schema(schema, list(schema.columns), table := pa.table(tonight), Hints())
    return {column.name: adapted.read(column, table).to_pylist() for column in adapted.columns}


@pytest.mark.parametrize(
    ("learnt", "cell", "stray", "value"),
    [("13/01/1970", "02/01/1970", "01/31/1970", 1), ("2.5", "1.234", "2,5", 1.234)],
)
@pytest.mark.parametrize("rows", [1, 50])
def test_a_stray_cell_changes_no_other(learnt, cell, stray, value, rows):
    tonight = {"a": [cell] * rows + [stray], "b": [cell] * (rows + 1)}
    assert read_tonight({"a": [learnt], "b": [learnt]}, tonight) == {
        "a": [value] * rows + [None],
        "b": [value] * (rows + 1),
    }


def test_a_batch_in_another_order_is_followed_if_it_is_clear_and_else_refused():
    trained, clear = {"a": ["13/01/1970"]}, ["01/13/1970", "01/14/1970"]
    assert read_tonight(trained, {"a": [*clear, "01/02/1970"]}) == {"a": [12, 13, 1]}
    with pytest.raises(InputError, match=r"columns\.dates"):
        read_tonight(trained, {"a": clear + ["01/02/1970"] * 8})


def test_one_typo_does_not_settle_a_training_table():
    assert read({"a": ["1.234"] * 99 + ["2,5"]}, Hints(usual={"number": "point"}))["a"][0] == 1.234


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"a": ["EU", "NA", None, "n/a"]}, ["eu", "na", None, None]),
        ({"a": ["EU", "NA"]}, ["eu", "na"]),
        ({"a": ["Severe", "None", " "]}, ["severe", "none", None]),
        ({"a": ["red", "NA"]}, ["red", None]),
        ({"a": ["NY", "NA"], "b": ["1", "NA"]}, ["ny", None]),
    ],
)
def test_a_word_for_empty_may_be_a_value(columns, expected):
    assert read(columns)["a"] == expected


DAYS, SERIALS = ["2021-03-01", "2021-03-02", "2021-03-03"], ["44256", "44257", "44258"]


@pytest.mark.parametrize(
    ("trained", "tonight"),
    [
        (DAYS, SERIALS),
        (DAYS, [44256]),
        (DAYS, [*DAYS, "44256.5"]),
        (SERIALS, DAYS),
        (SERIALS, [*SERIALS, DAYS[0]]),
        (DAYS * 20 + SERIALS[:1], DAYS),
    ],
)
def test_excel_serials_and_dates_are_never_taken_for_each_other(trained, tonight):
    with pytest.raises(InputError, match="column 'a'"):
        read_tonight({"a": trained}, {"a": tonight})
