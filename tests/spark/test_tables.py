import datetime as dt
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from personas.spark import session, tables
from personas.spark.engine import SparkEngine
from personas.spark.table import SparkTable

ODD_KEY = "it's ${env:HOME} \\ ' or 1=1 --"


def written(frame, location, *arguments, **options):
    tables.write(frame, location, *arguments, **options)
    return tables.read(frame.sparkSession, location)


def test_replacing_a_table_and_its_batches(spark, location):
    def write(rows, *columns, batch=None):
        stored = written(spark.range(rows).selectExpr(*columns), location, batch)
        return sorted(tuple(row) for row in stored.collect())

    assert SparkEngine().version(location) is None
    write(2, "id as `a b`")
    assert write(1, "'x' as n") == [("x",)]
    write(0, "id")
    write(2, "id", batch=ODD_KEY)
    write(1, "id + 5 as id", batch="b")
    assert write(1, "id", "7 as more", batch=ODD_KEY) == [(0, ODD_KEY, 7), (5, "b", None)]

    before = SparkEngine().version(location)
    spark.sql(f"OPTIMIZE {location if '/' not in location else f'delta.`{location}`'}")
    assert SparkEngine().version(location) == before
    write(0, "id", batch="b")
    assert SparkEngine().version(location) != before


def test_a_partitioned_table_is_replaced_whole(spark, location):
    def write(query):
        return written(spark.sql(query), location, partition="split")

    write("SELECT * FROM VALUES ('pool', 1), ('test', 2) AS t(split, n)")
    [file] = write("SELECT 'test' AS split, 3 AS n").inputFiles()
    assert "split=test" in file
    [row] = write("SELECT 'train' AS split, 'x' AS other").collect()
    assert row.asDict() == {"split": "train", "other": "x"}


@pytest.fixture(params=["path", "catalog"])
def location(request, tmp_path):
    return f"default.t{uuid.uuid4().hex}" if request.param == "catalog" else str(tmp_path / "t")


def test_a_later_batch_may_have_other_types_and_columns(spark, location):
    first = "SELECT '7' AS text, 7 AS code, 7 AS id, 7 AS size, 1.5D AS rate"
    later = (
        "SELECT 8 AS text, '008' AS code, '8' AS id, 8.5D AS size, '2.50' AS rate, "
        "TIMESTAMP_NTZ '2020-01-02' AS `seen at`"
    )
    written(spark.sql(first), location, "a")
    stored = written(spark.sql(later), location, "b")
    assert list(map(tuple, stored.orderBy("batch").collect())) == [
        ("7", "7", 7, 7, 1.5, "a", None),
        ("8", "008", 8, 8.5, 2.5, "b", dt.datetime(2020, 1, 2)),
    ]


def test_batches_written_at_once_all_arrive(spark, tmp_path):
    def write(batch):
        written(spark.range(3), str(tmp_path), batch)

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, "abca"))
    counts = tables.read(spark, str(tmp_path)).groupBy("batch").count().collect()
    assert dict(counts) == dict.fromkeys("abc", 3)


@pytest.mark.parametrize("in_catalog", [False, True])
def test_a_source_stays_as_it_was_opened_and_a_write_replaces_every_partition(
    spark, tmp_path, in_catalog
):
    location = "default.pinned" if in_catalog else str(tmp_path / "table")
    rows = spark.range(4).selectExpr("id", "if(id < 2, 'train', 'test') AS split")
    written(rows, location, partition="split")
    opened = SparkEngine().open_table(location).rows
    with session.configured(spark, {"spark.sql.sources.partitionOverwriteMode": "dynamic"}):
        assert written(rows.where("id = 0"), location, partition="split").count() == 1
        for batch in "aba":
            kept = written(rows, f"{location}_picks", batch)
    assert (opened.count(), kept.count()) == (4, 8)


def test_merged_files_do_not_limit_the_tasks_that_map_a_table(spark, tmp_path):
    rows = spark.range(200).selectExpr("id AS row_id", "string(id % 3) AS split")
    options = {
        "spark.sql.shuffle.partitions": "8",
        "spark.databricks.delta.optimizeWrite.enabled": "true",
    }
    with session.configured(spark, options):
        ours = written(rows.repartition(8), f"{tmp_path}/ours", partition="split")
        rows.write.save(f"{tmp_path}/merged", "delta", partitionBy="split")
        merged = tables.read(spark, f"{tmp_path}/merged")
        assert (len(ours.inputFiles()), len(merged.inputFiles())) == (24, 3)
        assert SparkTable(ours).in_enough_tasks(2).frame is ours
        assert SparkTable(merged).in_enough_tasks(2).frame.rdd.getNumPartitions() == 8
