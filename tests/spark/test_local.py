"""Small tables are served with no Spark, in tables that Spark reads and goes on writing."""

import datetime as dt
import shutil
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from personas.config import CsvSettings
from personas.engine import scratch_in
from personas.ingest.sources import open_source
from personas.local import engine as local
from personas.local.casts import NeedsSpark
from personas.local.engine import LocalEngine
from personas.local.table import LocalTable
from personas.spark import tables
from personas.spark.engine import SparkEngine
from processes import BIN, succeed
from support import personas, table, two_regimes

NEW = two_regimes(60, seed=5).assign(**{"Loan id": lambda rows: "n" + rows["Loan id"]})
ODD_KEY = "it's ${env:HOME} \\ ' or 1=1 --"


@pytest.fixture
def without_a_session(spark):
    """Commands take the test's session for one that they would have to start."""
    with mock.patch.object(SparkEngine, "would_start_locally", True):
        yield


def test_a_nightly_job_needs_no_java(run, tmp_path):
    NEW.to_csv(new := tmp_path / "new.csv", index=False)
    own, picks = ("--run", shutil.copytree(run, tmp_path / "run")), tmp_path / "picks"
    commands = [
        ("inspect", "--input", new, "--label", "y"),
        *2 * [("select", *own, "--input", new, "--output", picks, "--batch", ODD_KEY)],
        ("evaluate", *own, "--selections", picks, "--labels", new),
        ("explain", *own, "--input", new, "--id", "n00007"),
        ("update", *own, "--input", new),
    ]
    lines = (f"cli.task({list(map(str, each))})" for each in commands)
    script = "\n".join(["from personas import cli", *lines])
    said = succeed(BIN / "python", "-c", script, JAVA_HOME=tmp_path)
    assert "60 rows" in said
    assert "Model 2 is model 1 with" in said
    assert table(picks)["batch"].tolist() == [ODD_KEY] * 60


def test_both_engines_write_batches_into_one_table(spark, without_a_session, run, tmp_path, capsys):
    NEW.to_parquet(new := tmp_path / "new.parquet", coerce_timestamps="us")
    asked = ("select", "--run", run, "--input", new, "--reasons", 2, "--quantiles", "0.1,0.9")
    ways = {"here": (), "on Spark": ("--where", "true")}
    for order in (["here", "on Spark", "here"], ["on Spark", "here"]):
        picks = tmp_path / order[0]
        for batch in order:
            personas(*asked, "--output", picks, "--batch", batch, "--keep", "day", *ways[batch])
            assert ("Starting Spark" in capsys.readouterr().err) == (batch == "on Spark")
        rows = tables.read(spark, str(picks)).orderBy("row_id").toPandas()
        both = (
            own.drop(columns="batch").reset_index(drop=True) for _, own in rows.groupby("batch")
        )
        pd.testing.assert_frame_equal(*both)
        assert len(rows) == 120

    personas(*asked, "--output", picks, "--batch", "wider", "--keep", "day,x")  # Spark adds columns
    assert table(picks).groupby("batch")["x"].count().to_dict() == {
        "here": 0,
        "on Spark": 0,
        "wider": 60,
    }


def test_a_parquet_file_is_read_and_its_ids_are_spelt_as_by_spark(spark, tmp_path):
    texts = {
        "small": pa.array([1, None, -3], pa.int8()),
        "real": [1e7, None, 2.5e-4],
        "plain": [0.0, -12.5, np.inf],
        "single": pa.array([0.1, 1e10, None], pa.float32()),
        "flag": [True, None, False],
        "day": [dt.date(2020, 1, 2), None, dt.date(9999, 12, 31)],
        "coded": pa.array(["a", None, "a"]).dictionary_encode(),
    }
    others = {
        "zoned": pa.array([0, None, 1_600_000_000_000], pa.timestamp("ms", "Asia/Tokyo")),
        "amount": [Decimal("1.50"), None, Decimal("2.25")],
        "vector": [[1.0, 2.0], None, []],
    }
    pq.write_table(pa.table(texts | others), file := tmp_path / "rows.parquet")

    def read(engine):
        with scratch_in(engine) as scratch:
            source = open_source(str(file), CsvSettings(), scratch)
            kept, spelt = (
                {f"{mark}{name}": name for name in own}
                for mark, own in (("", texts | others), ("as ", texts))
            )
            rows = source.take(kept=kept, texts=spelt).collect()
            return [
                str(each).replace("element", "item") for each in rows.schema.types
            ], rows.to_pylist()

    assert read(LocalEngine(SparkEngine())) == read(SparkEngine())


def test_a_table_that_turns_out_large_goes_to_spark(without_a_session, tmp_path, monkeypatch):
    monkeypatch.setattr("personas.local.table.MOST_ROWS", 10)
    (file := tmp_path / "rows.csv").write_text("a\n1\n")

    def engine_for(rows):
        def command(connect):
            (engine := connect(str(file))).numbers(rows, 1).count()
            return type(engine)

        return local.first(command)

    assert (engine_for(10), engine_for(11)) == (LocalEngine, SparkEngine)
    monkeypatch.setattr(local, "_MOST_INPUT_BYTES", 3)
    assert engine_for(1) == SparkEngine


def test_a_cast_that_might_differ_from_sparks_is_left_to_it():
    with pytest.raises(NeedsSpark, match="timestamp"):
        LocalTable.of(pa.table({"id": [dt.datetime(2020, 1, 1)]})).with_text("id", "id").collect()


def test_a_group_stays_whole_although_it_is_longer_than_a_batch(monkeypatch):
    monkeypatch.setattr(LocalTable, "BATCH_ROWS", 7)
    rows = LocalTable.of(pa.table({"key": np.arange(100) % 3})).grouped("key")
    sizes = rows.map(lambda batch: batch.group_by("key").aggregate([([], "count_all")]))
    assert sorted(sizes.collect()["count_all"].to_pylist()) == [33, 33, 34]


def test_wide_rows_reach_a_step_in_batches_of_bounded_size(monkeypatch):
    monkeypatch.setattr("personas.local.table._BATCH_BYTES", 10_000)
    rows = LocalTable.of(pa.table({"text": ["x" * 1_000] * 100}))
    sizes = rows.map(lambda batch: {"rows": [len(batch)]}, {"rows": pa.int64()}).collect()["rows"]
    assert sum(sizes.to_pylist()) == 100
    assert max(sizes.to_pylist()) <= 11
