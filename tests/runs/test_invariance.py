"""What must not change a result."""

import numpy as np
import pandas as pd
import pytest

from personas.spark import tables
from personas.store import model_files
from support import QUICK, assert_same, personas, table, two_regimes


@pytest.fixture
def partitions(spark):
    key = "spark.sql.shuffle.partitions"
    before = spark.conf.get(key)
    yield lambda count: spark.conf.set(key, count)
    spark.conf.set(key, before)


@pytest.mark.exhaustive
def test_one_partition_and_seven_give_the_same_run(spark, partitions, tmp_path):
    frame = spark.createDataFrame(two_regimes(1_000).drop(columns="Loan id"))
    for count in (1, 7):
        partitions(count)
        source = tmp_path / f"source{count}"
        tables.write(frame.repartition(count), str(source))
        personas(
            *("run", "--input", source, "--label", "y", "--output", tmp_path / str(count), *QUICK),
            *("--set", "pool.algorithms=[lasso, random_forest, adaboost]"),
            *("--set", "evaluate.rivals=[error_forest]", "--set", "train.min_steps=16"),
        )
    runs = tmp_path / "1", tmp_path / "7"
    for name in ("rows", "performance", "embeddings", "selections"):
        assert_same(*runs, name)
    assert_same(*runs, "pairs", ("kind", "draw"))
    assert_same(*runs, "metrics", ("selector",))
    assert_same(*runs, "personas", ("persona",))


def test_test_labels_influence_nothing_that_is_measured(run, source, tmp_path):
    frame = pd.read_csv(source, dtype={"Loan id": str})
    is_test = frame["Loan id"].isin(table(run / "selections")["row_id"])
    frame.loc[is_test, "y"] = -1e3
    frame.to_csv(tmp_path / "changed.csv", index=False)
    changed = tmp_path / "run"
    arguments = ("--input", tmp_path / "changed.csv", "--label", "y", "--id", "Loan id", *QUICK)
    personas("prepare", *arguments, "--output", changed)
    for stage in ("fit", "score", "normalize", "pairs", "train", "index"):
        personas(stage, "--run", changed)

    first, second = (
        model_files.load(model_files.manifest(f"{r}/models")).as_measured() for r in (run, changed)
    )
    assert first.inputs == second.inputs
    assert first.selector.policy == second.selector.policy
    assert first.selector.decision.losses == pytest.approx(second.selector.decision.losses, 1e-12)
    np.testing.assert_array_equal(first.selector.indexed.residual, second.selector.indexed.residual)
    np.testing.assert_array_equal(first.pool.weights, second.pool.weights)
    rows = first.inputs.read(frame)
    pd.testing.assert_series_equal(first.select(*rows)["blend"], second.select(*rows)["blend"])
