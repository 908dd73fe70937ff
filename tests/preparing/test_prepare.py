import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors

from personas.config_loading import load_settings
from personas.errors import InputError
from personas.ingest.sources import from_pandas
from personas.preparing.prepare import prepare
from personas.spark.engine import open_frame
from support import two_regimes

TABLE = two_regimes(2_000).rename(columns={"Loan id": "id"})


@pytest.fixture
def prepared(scratch):
    def prepare_frame(frame, *overrides):
        is_pandas = isinstance(frame, pd.DataFrame)
        source = from_pandas(frame, scratch) if is_pandas else open_frame(frame)[1]
        result = prepare(source, load_settings("data: {label: y}", overrides), scratch)
        return result.rows.collect().to_pandas().sort_values("row_id", ignore_index=True), result

    return prepare_frame


def test_splits_have_their_shares_and_the_pool_its_cap(prepared):
    rows, _ = prepared(TABLE, "split.pool_rows=200", "pool.cross_fit=false")
    sizes = rows["split"].value_counts()
    assert 170 <= sizes["pool"] <= 200
    assert [sizes["validation"], sizes["test"]] == pytest.approx([180, 180], abs=40)


@pytest.mark.parametrize("more", [(), ("data.id=id",)])
def test_rows_with_equal_features_share_a_split_and_keep_their_own_ids(prepared, more):
    copies = pd.concat([TABLE[:300]] * 3).assign(
        id=range(900), y=np.arange(900) % 300 + TABLE["x"][:900].to_numpy() / 9
    )
    rows, result = prepared(copies, *more)
    assert rows["row_id"].nunique() == len(rows) == 900
    assert (rows.groupby(rows["label"].round())["split"].nunique() == 1).all()
    assert result.facts["splits"]["pool"] == 0


def test_features_that_most_rows_share_do_not_hold_them_together(prepared):
    rows, _ = prepared(TABLE[["regime", "y"]])
    assert rows["split"].value_counts()["test"] == pytest.approx(200, abs=50)


@pytest.mark.parametrize(
    ("label", "more", "classes"),
    [
        ([False, True], (), ("false", "true")),
        (["No", "YES"], (), ("No", "YES")),
        ([2, 10], ("loss=zero_one",), ("2", "10")),
    ],
)
def test_text_and_booleans_are_classes_and_numbers_on_request(prepared, label, more, classes):
    rows, result = prepared(TABLE.assign(y=label * 1_000), "data.id=id", *more)
    assert result.record.classes == tuple(rows["label"][:2]) == classes
    assert rows["class_number"].tolist() == [0, 1] * 1_000


def test_the_features_of_test_rows_shape_no_encoding(prepared):
    table = TABLE.assign(customer=TABLE["id"])
    rows, result = prepared(table, "data.id=id", "data.group=customer")
    table.loc[rows["split"] == "test", ["x", "regime"]] = [1e3, "only in test"]
    assert prepared(table, "data.id=id", "data.group=customer")[1].record == result.record


def test_time_runs_forward(prepared):
    rows, result = prepared(TABLE, "data.id=id", "data.time=day")
    days = TABLE.groupby(rows["split"])["day"]
    assert days.max()["train"] < days.min()["validation"]
    assert days.max()["validation"] < days.min()["test"]
    assert days.size()[["validation", "test"]].tolist() == pytest.approx([200, 200], abs=5)
    periods = TABLE[rows["split"] == "train"].groupby(rows["block"])["day"]
    assert len(periods) == 40
    assert (periods.max().to_numpy()[:-1] < periods.min().to_numpy()[1:]).all()
    assert result.facts["resampled_by"] == "time block"
    assert (
        TABLE.assign(block=rows["block"])[rows["split"] == "test"].groupby("day")["block"].nunique()
        == 1
    ).all()


@pytest.mark.parametrize("more", [(), ("data.time=day",)])
def test_a_group_stays_whole(prepared, more):
    table = TABLE.assign(customer=2**53 + np.arange(2_000) // 5)
    rows, result = prepared(table, "data.id=id", "data.group=customer", *more)
    assert (rows.groupby(table["customer"])[["split", "block"]].nunique() == 1).all(axis=None)
    assert rows["unit"].nunique() == 400
    assert "customer" in result.facts["left_out"]


def test_rows_are_kept_with_empty_features_and_counted_without_a_label(prepared):
    table = TABLE.assign(
        x=TABLE["x"].mask(TABLE.index < 20), y=TABLE["y"].mask(TABLE.index >= 1_990)
    )
    rows, result = prepared(table)
    assert (len(rows), result.facts["rows_without_label"]) == (1_990, 10)
    rows, result = prepared(table, "columns.drop_incomplete_rows=true")
    assert (len(rows), result.facts["incomplete_rows"]) == (1_970, 20)


def test_odd_names_and_spark_types(spark, prepared):
    def row(n):
        return (
            *(9007199254740993 + n, n % 7 / 2, n % 2 == 0, Decimal(n % 5) / 4),
            *(dt.date(2020, 1, 1 + n % 5), dt.datetime(2020, 1, 1, n % 9), [n % 3, n % 4]),
            *(Vectors.sparse(2, {n % 2: 1.5}) if n else None, {"a": n}, n % 6, n % 8),
        )

    names = ["row_id", "Label", "label", "a.b [c]", "`é`", "features", "x", "X", "map", "", "a,b"]
    frame = spark.createDataFrame(map(row, range(200))).toDF(*names)
    rows, result = prepared(frame, "data.label=Label", "data.id=row_id")
    assert rows["row_id"].tolist() == [9007199254740993 + n for n in range(200)]
    assert rows["label"].tolist() == [n % 7 / 2 for n in range(200)]
    assert {column.title: column.kind for column in result.record.encoding.columns} == {
        **dict.fromkeys(["label", "a.b [c]", "x[0]", "x[1]", "X[0]", "X[1]"], "number"),
        **dict.fromkeys(["unnamed", "a,b"], "number"),
        **dict.fromkeys(["`é`", "features"], "date"),
    }
    assert list(result.facts["left_out"]) == ["map"]


@pytest.mark.parametrize(
    ("table", "override", "cause"),
    [
        (TABLE.assign(y=TABLE["regime"]), "loss=squared", "numbers, and 'y' holds text such as"),
        (TABLE, "loss=log", "'y' has over 200 classes"),
        (TABLE, "loss=poisson", "'y' is negative in"),
        (TABLE, "data.weight=x", "the weight 'x' is negative in"),
        (TABLE.assign(w=[1, None] * 1_000), "data.weight=w", "the weight 'w' is empty in 1,000"),
        (TABLE.assign(y=3), "seed=0", "'y' is constant"),
        (TABLE[:20], "seed=0", "20 have a value for 'y', and at least 90 are needed"),
        (TABLE.replace("00007", "00008"), "data.id=id", "'id' is '00008' in 2 rows"),
        (TABLE.replace("00007", None), "data.id=id", "'id' is empty in 1 rows"),
        (TABLE, "data.time=regime", "--time needs a column of dates or numbers"),
        (TABLE, "data.group=regime", "too few rows: the"),
        (TABLE, "data.drop=[nope]", "--drop names 'nope'"),
        (TABLE[["id", "y"]], "seed=0", "no column is left"),
    ],
)
def test_refusals(prepared, table, override, cause):
    with pytest.raises(InputError, match=cause):
        prepared(table, override)


@pytest.mark.parametrize("ragged", [0, 1])
def test_series_that_run_side_by_side_are_split_by_time(prepared, ragged):
    number = np.arange(2_000)
    state = np.array([f"state {letter}" for letter in "abcdefghij"])[number % 10]
    table = TABLE.assign(state=state, day=number // 10 - ragged * (number % 10))
    rows, result = prepared(table, "data.id=id", "data.time=day", "data.group=state")
    days = table.groupby(rows["split"])["day"]
    assert days.max()["train"] < days.min()["validation"]
    assert days.max()["validation"] < days.min()["test"]
    assert "state" in {column.name for column in result.record.encoding.columns}


def test_the_encoding_sees_no_row_that_calibrates(prepared):
    rows, _ = prepared(TABLE, "data.id=id", "data.time=day")
    is_held = rows["split"].isin(["validation", "test"])
    table = TABLE.assign(x=TABLE["x"] + is_held, regime=TABLE["regime"].mask(is_held, "later"))
    _, result = prepared(table, "data.id=id", "data.time=day")
    features = {each.column.name: each for each in result.record.encoding.features}
    assert features["x"].high <= 1
    assert features["regime"].levels == ("smooth", "stepped")


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["-", "0", "+"], {"-", "0", "+"}),
        (["None", "mild", "severe"], {"None", "mild", "severe"}),
        (["None", "True", "False"], {"True", "False"}),
    ],
)
def test_a_marker_is_a_class_only_among_its_like(prepared, written, classes):
    rows, _ = prepared(TABLE.assign(y=np.resize(written, 2_000)), "data.id=id")
    assert set(rows["label"]) == classes


def test_two_numbers_are_classes_unless_the_user_says_otherwise(prepared):
    table = TABLE[:300].assign(y=np.arange(300) % 14 == 0).astype({"y": int})
    assert prepared(table)[1].record.classes == ("0", "1")
    assert prepared(table, "loss=squared")[1].record.classes == ()


def test_labels_that_are_no_numbers_are_left_out_and_named(prepared, caplog):
    table = TABLE[:600].assign(y=lambda rows: rows["y"] + 360)
    table.loc[::40, "y"], table.loc[7, "y"] = -99.99, 360_000
    rows, result = prepared(table, "data.id=id")
    assert rows["label"].between(340, 380).all()
    assert (len(rows), result.record.missing_labels) == (584, (-99.99,))
    assert "mistyped: 360000 in row 00007" in caplog.text
    assert len(prepared(table, "columns.types.y=number")[0]) == 600
