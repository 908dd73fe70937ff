import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import SQLTransformer, VectorAssembler
from pyspark.sql import functions as F

from personas import PersonasError, load
from support import two_regimes


@pytest.fixture
def rows():
    return two_regimes(60, 1).drop(columns="y").assign(Model="T", **{"a.b`c": 1})


def assert_as_predicted(found, run, rows):
    found, expected = found.sort_values("Loan id", ignore_index=True), load(run).predict(rows)
    expected = expected.rename(columns={"model": "personas_model"})
    pd.testing.assert_frame_equal(found[list(expected)], expected, check_dtype=False)


def test_it_keeps_the_columns_of_a_pipeline_and_survives_saving(spark, run, rows, tmp_path):
    frame = spark.createDataFrame(rows)
    doubled = SQLTransformer(statement="SELECT *, 2 * estimate AS doubled FROM __THIS__")
    stages = [
        VectorAssembler(inputCols=["x"], outputCol="vector"),
        load(run).transformer(),
        doubled,
    ]
    frame = frame.drop(F.col("`a.b``c`"))
    Pipeline(stages=stages).fit(frame).save(str(tmp_path / "saved"))
    found = PipelineModel.load(str(tmp_path / "saved")).transform(frame)
    assert found.columns[: len(frame.columns) + 1] == [*frame.columns, "vector"]
    found = found.drop("vector").toPandas()
    assert found["doubled"].equals(2 * found["estimate"])
    assert_as_predicted(found, run, rows)


def test_it_selects_for_a_stream(spark, run, rows, tmp_path):
    frame = spark.createDataFrame(rows)
    frame.repartition(2).write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(frame.schema).option("maxFilesPerTrigger", 1)
    chosen = load(run).transformer().transform(stream.parquet(str(tmp_path / "in")))
    writer = chosen.writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
    writer.trigger(availableNow=True).start(str(tmp_path / "out")).awaitTermination()
    found = spark.read.parquet(str(tmp_path / "out")).toPandas()
    assert list(found)[: rows.shape[1]] == list(rows)
    assert_as_predicted(found, run, rows)


def test_a_missing_column_is_refused_before_any_row_is_read(spark, run, rows):
    with pytest.raises(PersonasError, match="lacks 'x'"):
        load(run).transformer().transform(spark.createDataFrame(rows.drop(columns="x")))
