import numpy as np
import pandas as pd
import pytest

from personas.errors import InputError
from personas.features.classes import class_columns, in_order, positions_among

LABEL, P = np.array([0, 0, 1, 1]), pd.Series([0.1, 0.2, 0.7, 0.9])


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ([" CAT", "none", "bird", None], ["Cat", "None"]),
        ([1.0, 2.0, 3.0, np.nan], ["01", "02"]),
        ([0, 1, 2, None], ["False", "True"]),
        ([False, True, None, None], ["0", "1"]),
    ],
)
def test_a_class_is_found_however_it_is_spelt(values, classes):
    assert positions_among(values, classes).tolist() == [0, 1, -1, -1]


def test_numbered_classes_go_by_their_value():
    assert in_order(["b", "10", "9", "a"]) == ["9", "10", "a", "b"]


def test_a_lone_column_is_of_the_class_that_it_favours():
    found = class_columns({"m_0": P, "m_1": P, "other": 1 - P}, LABEL, ["0", "1"])
    assert found == {"m_0": {"m_0": 1}, "m_1": {"m_1": 1}, "other": {"other": 0}}


def test_columns_named_for_the_classes_are_one_model():
    given = {"a.Big cat": P / 2, "a.cat": P / 2, "a.dog": 1 - P, "b": pd.Series(["cat"] * 4)}
    found = class_columns(given, LABEL, ["big cat", "cat", "dog"])
    assert found == {"a": {"a.Big cat": 0, "a.cat": 1, "a.dog": 2}, "b": {"b": -1}}


@pytest.mark.parametrize(("values", "classes"), [(9 * P, "ab"), (P, "abc")])
def test_a_column_that_is_neither_is_named(values, classes):
    with pytest.raises(InputError, match="'m' should hold classes, or"):
        class_columns({"m": values}, LABEL, list(classes))
