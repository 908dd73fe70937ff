import numpy as np
import pyarrow as pa
import pytest

from personas.config import Margins, PairSettings
from personas.embedding.pair_rules import KINDS
from personas.errors import SettingsError
from personas.spark.stages.pairs import make_pairs, may_be_paired

ROWS = 2_000
FEATURES, PERFORMANCE = np.random.default_rng(0).random((2, ROWS, 3))


@pytest.fixture
def train(spark):
    columns = {"row_id": range(ROWS), "features": list(FEATURES), "performance": list(PERFORMANCE)}
    return spark.createDataFrame(pa.table(columns))


def test_each_kind_keeps_its_margins_in_equal_numbers(train):
    plans = []

    def stash(frame):
        plans.append(frame._jdf.queryExecution().executedPlan().toString())
        return frame.localCheckpoint()

    settings = PairSettings(count=4_000, features=Margins(close=0.2, far=0.8, absolute=True))
    made, facts = make_pairs(train, ROWS, settings, 0, stash)
    pairs = made.toPandas()
    assert pairs["kind"].value_counts().to_dict() == dict.fromkeys(KINDS, 1_000)
    assert len(set(map(frozenset, pairs[["left_id", "right_id"]].to_numpy()))) == 4_000
    assert (pairs["left_id"] != pairs["right_id"]).all()
    assert "SortMergeJoin" in plans[0]

    def distance(vectors):
        return np.square(vectors[pairs["left_id"]] - vectors[pairs["right_id"]]).sum(axis=1)

    positive = pairs["kind"].str.endswith("positive")
    near = pairs["kind"].isin(["easy_positive", "hard_negative"])
    assert distance(FEATURES)[near].max() <= 0.2 + 1e-6
    assert distance(FEATURES)[~near].min() >= 0.8 - 1e-6
    assert distance(PERFORMANCE)[positive].max() <= facts["performance"]["close"]
    assert distance(PERFORMANCE)[~positive].min() >= facts["performance"]["far"]


def test_few_pairs_of_many_rows_touch_only_a_sample(spark):
    vectors = np.random.default_rng(0).random((2, 30_000, 2))
    columns = {"row_id": range(30_000), "features": [*vectors[0]], "performance": [*vectors[1]]}
    train = spark.createDataFrame(pa.table(columns))
    made, facts = make_pairs(train, 30_000, PairSettings(count=400), 3, lambda frame: frame)
    kept = set(train.where(may_be_paired(facts, 3)).toPandas()["row_id"])
    assert len(kept) < 15_000
    assert set(made.toPandas()[["left_id", "right_id"]].to_numpy().ravel()) <= kept


def test_margins_that_yield_no_pairs_say_what_to_change(train):
    settings = PairSettings(performance=Margins(close=0.2, far=9, absolute=True))
    with pytest.raises(SettingsError, match=r"no easy_negative or hard_negative.*performance\.far"):
        make_pairs(train, ROWS, settings, 0, lambda frame: frame)
