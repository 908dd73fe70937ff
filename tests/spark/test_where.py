import pytest

from personas.config import CsvSettings
from personas.ingest.sources import open_source
from personas.ingest.spellings import Hints
from personas.spark.where import filtered

LONG = 1234567890123456789


@pytest.mark.parametrize(
    "expression",
    [f"id = {LONG}", f"id = '{LONG}'", f"longer = {LONG}000", "day = DATE '2021-03-01'"],
)
def test_where_is_exact_in_a_text_file(spark, new_york, scratch, tmp_path, expression):
    lines = (f"{LONG + n},{LONG * 1_000 + n},2021-03-0{n + 1}\n" for n in range(3))
    (tmp_path / "a.csv").write_text("id,longer,day\n" + "".join(lines))
    source = open_source(str(tmp_path), CsvSettings(), scratch)
    kept = filtered(source, expression, Hints())
    assert kept.take(kept={"id": "id"}).frame.collect() == [(str(LONG),)]


def test_where_reads_dates_in_the_order_that_was_learnt(spark, scratch, tmp_path):
    (tmp_path / "a.csv").write_text("id,day\n1,01/03/2021\n2,03/01/2021\n3,12/31/2021\n")
    source = open_source(str(tmp_path), CsvSettings(), scratch)
    kept = filtered(source, "day = DATE '2021-03-01'", Hints(learnt={"day": "day_first"}))
    assert kept.take(kept={"id": "id"}).frame.collect() == [("1",)]
