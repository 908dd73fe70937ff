import numpy as np
import pyarrow as pa
import pytest

from memory_engine import MemoryTable
from personas.config import Margins, PairSettings
from personas.embedding.pair_rules import KINDS
from personas.embedding.pairing import make_pairs, perhaps_paired
from personas.errors import SettingsError

ROWS = 2_000
FEATURES, PERFORMANCE = np.random.default_rng(0).random((2, ROWS, 3))


@pytest.fixture
def train():
    columns = {"row_id": range(ROWS), "features": list(FEATURES), "performance": list(PERFORMANCE)}
    return MemoryTable.of(pa.table(columns))


def test_each_kind_keeps_its_margins_in_equal_numbers(train, scratch):
    settings = PairSettings(count=4_000, features=Margins(close=0.2, far=0.8, absolute=True))
    made, facts = make_pairs(train, ROWS, settings, 0, scratch)
    pairs = made.collect().to_pandas()
    assert pairs["kind"].value_counts().to_dict() == dict.fromkeys(KINDS, 1_000)
    assert len(set(map(frozenset, pairs[["left_id", "right_id"]].to_numpy()))) == 4_000
    assert (pairs["left_id"] != pairs["right_id"]).all()

    def distance(vectors):
        return np.square(vectors[pairs["left_id"]] - vectors[pairs["right_id"]]).sum(axis=1)

    positive = pairs["kind"].str.endswith("positive")
    near = pairs["kind"].isin(["easy_positive", "hard_negative"])
    assert distance(FEATURES)[near].max() <= 0.2 + 1e-6
    assert distance(FEATURES)[~near].min() >= 0.8 - 1e-6
    assert distance(PERFORMANCE)[positive].max() <= facts["performance"]["close"]
    assert distance(PERFORMANCE)[~positive].min() >= facts["performance"]["far"]


def test_few_pairs_of_many_rows_touch_only_a_sample(scratch):
    vectors = np.random.default_rng(0).random((2, 30_000, 2))
    columns = {"row_id": range(30_000), "features": [*vectors[0]], "performance": [*vectors[1]]}
    train = MemoryTable.of(pa.table(columns))
    made, facts = make_pairs(train, 30_000, PairSettings(count=400), 3, scratch)
    kept = set(perhaps_paired(train, facts, 3).collect()["row_id"].to_pylist())
    assert len(kept) < 15_000
    assert set(made.collect().to_pandas()[["left_id", "right_id"]].to_numpy().ravel()) <= kept


def test_margins_that_yield_no_pairs_say_what_to_change(train, scratch):
    settings = PairSettings(performance=Margins(close=0.2, far=9, absolute=True))
    with pytest.raises(SettingsError, match=r"no easy_negative or hard_negative.*performance\.far"):
        make_pairs(train, ROWS, settings, 0, scratch)
