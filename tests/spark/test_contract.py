"""Spark and the `MemoryEngine` of the other tests give the same tables, from every command."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from memory_engine import MemoryTable
from personas.engine import hashing
from personas.engine.table import ROWS
from personas.ingest import ids
from personas.spark import session
from personas.spark.table import SparkTable
from personas.stage import TABLES
from support import TINY_SETTINGS, as_log, customers, on_spark, personas, prompts, table

SOME = pa.table(
    {
        "key": ["a", "b", None, "a", "é", None, "b", "a"],
        "long": [3, -(2**62), 0, None, 7, 1, 2, 9],
        "small": pa.array([1, 2, 3, 4, 5, 6, 7, -8], pa.int32()),
        "real": [0.5, -0.0, 1e7, None, 2.5e-4, -3.25, 123456789.125, 1.0],
    }
)
OPERATIONS = {
    "hashed": lambda rows: rows.hashed("hash", *SOME.column_names, salt=0),
    "large salt": lambda rows: rows.hashed("hash", "key", salt=2**40),
    "drawn": lambda rows: rows.drawn("sampling_draw", "key", "long", salt="pool"),
    "null": lambda rows: rows.where("key", "==", None).union(rows.where("long", "!=", 7)),
    "in": lambda rows: rows.where("key", "in", ["a", "é"]).where("long", "!=", None),
    "numbered": lambda rows: rows.numbered("number", ["key"], ["-real"]),
    "lowest": lambda rows: rows.lowest(3, "key", "-long"),
    "left": lambda rows: rows.join(rows.select("key", other="small"), ["key"], "left"),
    "anti": lambda rows: rows.join(rows.where("small", ">", 5), ["key"], "anti"),
    "paired": lambda rows: rows.select("key", "small").paired("key", "small"),
    "sums": lambda rows: rows.aggregate(
        ["key"], rows=ROWS, sum=("sum", "long"), n=("count", "real")
    ),
    "cast": lambda rows: rows.with_text("text", "long").with_text("real", "real"),
}


def in_order(frame):
    keys = frame.select_dtypes(exclude=float).map(repr).join(frame.select_dtypes(float).round(6))
    return frame.loc[keys.sort_values(list(keys)).index].reset_index(drop=True)


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation(spark, name):
    both = SparkTable(spark.createDataFrame(SOME)), MemoryTable.of(SOME)
    found, expected = (in_order(OPERATIONS[name](rows).collect().to_pandas()) for rows in both)
    pd.testing.assert_frame_equal(found, expected)


def test_a_label_is_ordered_by_sparks_spelling_of_it(spark):
    written = SparkTable(spark.createDataFrame(SOME)).with_text("text", "real").collect()
    assert ids.label_text(written["real"]) == ids.label_text(written["text"])


@pytest.mark.parametrize("rows", [1, 300, 6_000])
def test_knowing_the_count_does_not_change_a_sample(spark, rows):
    drawn = SparkTable(spark.range(5_000)).sample(rows, "id", among=5_000)["id"]
    assert drawn.to_pylist() == np.argsort(hashing.xxhash64(np.arange(5_000)))[:rows].tolist()


def test_steps_share_one_udf_and_a_group_stays_in_one_batch(spark):
    rows = SparkTable(spark.range(100).selectExpr("id % 3 AS key")).grouped("key")
    sizes = rows.map(lambda batch: batch.group_by("key").aggregate([([], "count_all")]))
    with session.configured(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": "7"}):
        found = sizes.where("key", "<", 2).select("count_all")
        assert sorted(found.collect()["count_all"].to_pylist()) == [33, 34]
    assert found.frame._jdf.queryExecution().executedPlan().toString().count("MapInArrow") == 1


def classes_without_ids(folder):
    """Equal rows, segments, a shadowed batch, late labels and a retraining."""
    rows = customers(1_500).drop(columns=["id", "noise"])
    rows[:1_200].to_csv(source := folder / "rows.csv", index=False)
    rows[1_100:].to_csv(late := folder / "late.csv", index=False)
    pool = ("--set", "pool.algorithms=[logistic, naive_bayes]", "--set", "pool.grids={}")
    roles = ("--input", source, "--label", "churned", "--segments", "branch", *pool)
    run = ("--run", folder / "run")
    yield "run", *roles, "--output", folder / "run", "--config", folder / "settings.yaml"
    yield "select", *run, "--input", late, "--output", folder / "picks", "--keep", "churned"
    yield (
        "evaluate",
        *run,
        "--selections",
        folder / "picks",
        "--labels",
        late,
        "--output",
        folder / "figures",
    )
    for _ in range(2):
        yield "update", *run, "--input", late, "--accept"
        rows[900:].to_csv(late, index=False)
    yield "prepare", *roles, "--output", folder / "run", "--config", folder / "settings.yaml"


def a_router_from_a_log(folder):
    """A long table with gaps, a budget, exploring, and late outcomes."""
    log = as_log(prompts(1_600))
    log[:1_200].to_parquet(source := folder / "log.parquet")
    log[1_100:].to_parquet(late := folder / "late.parquet")
    roles = ("--id", "id", "--algorithm", "llm", "--scores", "score", "--costs", "cost")
    roles += ("--text", "prompt", "--propensity", "chance", "--set", "train.min_steps=20")
    run = ("--run", folder / "run")
    yield (
        "run",
        "--input",
        source,
        *roles,
        "--output",
        folder / "run",
        "--set",
        "evaluate.rivals=false",
    )
    yield (
        "select",
        *run,
        "--input",
        late,
        "--output",
        folder / "picks",
        "--budget",
        5,
        "--explore",
        0.1,
    )
    for _ in range(2):
        yield "update", *run, "--input", late, "--accept"
        log[1_000:].assign(cost=2.0).to_parquet(late)


@pytest.mark.parametrize(
    "commands",
    [classes_without_ids, pytest.param(a_router_from_a_log, marks=pytest.mark.exhaustive)],
)
def test_every_table_is_the_same(spark_session, tmp_path, commands):
    def carry_out(folder):
        folder.mkdir()
        (folder / "settings.yaml").write_text(TINY_SETTINGS)
        for command in commands(folder):
            personas(*command)
        return {log.parent.relative_to(folder): log.parent for log in folder.rglob("_delta_log")}

    expected = carry_out(tmp_path / "memory")
    with on_spark():
        found = carry_out(tmp_path / "spark")
    assert found.keys() == expected.keys()
    assert len({name.name for name in found} & set(TABLES)) > 12
    for name in found:
        both = (
            table(each[name]).drop(columns="microseconds", errors="ignore")
            for each in (found, expected)
        )
        pd.testing.assert_frame_equal(
            *map(in_order, both), rtol=1e-7, check_like=True, obj=str(name)
        )
