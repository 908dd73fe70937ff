import uuid

import pytest

from personas.storage import tables

ODD_KEY = "it's ${env:HOME} \\ ' or 1=1 --"


@pytest.mark.parametrize("in_catalog", [False, True])
def test_replacing_a_table_and_its_batches(spark, tmp_path, in_catalog):
    location = f"default.t{uuid.uuid4().hex}" if in_catalog else str(tmp_path / "table")

    def write(rows, *columns, batch=None):
        stored = tables.write(spark.range(rows).selectExpr(*columns), location, batch)
        return sorted(tuple(row) for row in stored.collect())

    assert tables.version(location) is None
    write(2, "id as `a b`")
    assert write(1, "'x' as n") == [("x",)]
    write(0, "id")
    write(2, "id", batch=ODD_KEY)
    write(1, "id + 5 as id", batch="b")
    assert write(1, "id", "7 as more", batch=ODD_KEY) == [(0, ODD_KEY, 7), (5, "b", None)]

    before = tables.version(location)
    spark.sql(f"OPTIMIZE {location if in_catalog else f'delta.`{location}`'}")
    assert tables.version(location) == before
    write(0, "id", batch="b")
    assert tables.version(location) != before


@pytest.mark.parametrize("in_catalog", [False, True])
def test_a_partitioned_table_is_replaced_whole(spark, tmp_path, in_catalog):
    location = f"default.t{uuid.uuid4().hex}" if in_catalog else str(tmp_path / "table")

    def write(query):
        return tables.write(spark.sql(query), location, partition="split")

    write("SELECT * FROM VALUES ('pool', 1), ('test', 2) AS t(split, n)")
    [file] = write("SELECT 'test' AS split, 3 AS n").inputFiles()
    assert "split=test" in file
    [row] = write("SELECT 'train' AS split, 'x' AS other").collect()
    assert row.asDict() == {"split": "train", "other": "x"}
