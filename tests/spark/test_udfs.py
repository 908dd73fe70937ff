"""A task always ends, whatever its connection or its function does."""

import os
import socket
import threading
import time
from contextlib import contextmanager

import psutil
import pytest
from pyspark.sql import functions as F

from personas.features import reading
from personas.ingest.schema import Column, Schema
from personas.spark import session, udfs
from personas.spark.engine import open_frame
from support import ROOT


@contextmanager
def cancelled_after(spark, seconds):
    """So that a stall fails its test, and does not hang the rest."""
    (alarm := threading.Timer(seconds, spark.sparkContext.cancelAllJobs)).start()
    try:
        yield
    finally:
        alarm.cancel()


def overrunning_schema(rows):
    class Overrunning(Schema):
        """From the second batch to the last, the worker's kernel drops what Spark sends it."""

        def parse(self, table):
            ids = table["id"].to_pylist() or [0]
            size = 4_096 if ids[0] > 0 and ids[-1] < rows - 1 else 4 << 20
            for each in psutil.Process().net_connections("tcp") if ids[0] else ():
                with socket.socket(fileno=os.dup(each.fd)) as connection:
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, size)
            time.sleep(0.3)
            return super().parse(table)

    return Overrunning(columns=(Column(name="id", slot="v0", kind="number"),))


def test_reading_outlives_an_overrun_of_the_receive_buffer(spark):
    rows = spark.range(50_000, numPartitions=1).select(
        "id", F.repeat(F.md5(F.col("id").cast("string")), 50)
    )
    _, source = open_frame(rows)
    parsed = reading.parse(
        source, overrunning_schema(50_000), lambda _: {}, {"wide": source.names[1]}
    )
    with cancelled_after(spark, 60):
        assert parsed.frame.agg(F.sum(F.length("wide"))).first()[0] == 50_000 * 1_600


def test_no_answer_leaves_before_the_input_has_ended():
    arrived = []
    batches = (arrived.append(number) or number for number in range(5))
    answers = udfs._without_stalls(iter)(batches)
    assert [(answer, len(arrived)) for answer in answers] == [(number, 5) for number in range(5)]


def test_a_task_that_hangs_is_tried_again_and_a_slow_one_is_not(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(udfs, "STALL_SECONDS", 1)

    def hang_once(batches):
        (tmp_path / str(os.getpid())).touch()
        if len(list(tmp_path.iterdir())) == 1:
            time.sleep(600)
        done = time.monotonic() + 3
        while time.monotonic() < done:
            pass
        yield from batches

    with cancelled_after(spark, 120):
        assert udfs.map_arrow(spark.range(3, numPartitions=1), hang_once, "id long").count() == 3
    assert len(list(tmp_path.iterdir())) == 2


def test_every_udf_goes_through_the_one_module():
    calls = (".mapInArrow(", ".mapInPandas(", ".applyInPandas(", "F.pandas_udf(", "F.udf(")
    files = (ROOT / "lib").rglob("*.py")
    assert [f.name for f in files if any(call in f.read_text() for call in calls)] == ["udfs.py"]


@pytest.mark.parametrize(
    ("given", "used"),
    [
        (None, "local[*,3]"),
        ("local", "local[1,3]"),
        ("local[4]", "local[4,3]"),
        ("local[4,1]", "local[4,1]"),
        ("yarn", "yarn"),
    ],
)
def test_a_local_master_retries_unless_it_says_otherwise(given, used):
    assert session._with_retries(given) == used


def test_a_worker_that_waits_for_spark_is_not_taken_for_hung(monkeypatch):
    ended = []
    monkeypatch.setattr(udfs, "STALL_SECONDS", 0.05)
    monkeypatch.setattr(os, "_exit", ended.append)
    slow = (time.sleep(0.3) or number for number in range(3))
    assert [time.sleep(0.3) or each for each in udfs._without_stalls(iter)(slow)] == [0, 1, 2]
    assert not ended
