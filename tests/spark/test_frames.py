import pytest

from personas.spark.frames import draw


@pytest.mark.parametrize("rows", [1, 300, 4_900, 6_000])
def test_knowing_the_count_does_not_change_a_sample(spark, rows):
    frame = spark.range(5_000)
    drawn = draw(frame, rows, "id", among=5_000).collect()
    assert drawn == draw(frame, rows, "id").collect()
    assert len(drawn) == min(rows, 5_000)
