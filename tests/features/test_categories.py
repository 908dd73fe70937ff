import numpy as np

from personas.features.blocks import Blocks
from personas.features.categories import Category, find_categories
from support import trips


def found(**more):
    rows = trips(6_000)
    start, end = (rows[name].factorize()[0] / 10 for name in ("start", "end"))
    columns = [start, end, rows["shop"] / 200, rows["load"], *(f(rows) for f in more.values())]
    blocks = Blocks(tuple(range(2, len(columns))), (), {0: 10, 1: 10})
    features = np.column_stack(columns).astype(np.float32)
    return {each.positions for each in find_categories(features, rows["fare"], blocks, False)}


def test_a_number_that_is_a_code_and_a_pair_of_columns_are_categories():
    assert {each for each in found() if len(each) == 1} == {(0,), (1,), (2,)}
    assert {(0, 1), (1, 0)} & found()


def test_a_whole_number_whose_size_matters_is_no_category():
    assert (4,) not in found(kilos=lambda rows: (rows["load"] * 100).round())


def test_a_second_name_for_the_same_levels_is_not_added():
    assert (4,) not in found(till=lambda rows: rows["shop"] * 7 % 200)


def test_only_a_level_that_five_rows_share_is_kept():
    features = np.repeat(np.float32([0.1, 0.2, 0.3]), [5, 9, 4])[:, None]
    category = Category.fit(features, (0,))
    assert category.codes(np.float32([[0.2], [0.1], [0.3], [0.4]])).tolist() == [1, 2, 0, 0]
    assert len(category.keys) == 2
