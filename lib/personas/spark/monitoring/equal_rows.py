"""Keep a new row from being taken for the correction of an equal one, in a run without `--id`."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from scipy.stats import binom

from personas.errors import InputError

_OFTEN_EQUAL = 0.02  # of the training rows; from here on, equal cells do not make the same row
_UNLIKELY = 0.001


def check_no_label_is_lost(
    trained: DataFrame, stored: DataFrame | None, given: DataFrame, changes: DataFrame
) -> None:
    """`trained` is the table `rows`. The others are late labels: all, those sent, and the new."""
    if (chance := _chance_of_an_equal(trained)) < _OFTEN_EQUAL:
        return
    known, late_label = _labels(trained, F.col("label")), F.coalesce("class", _text(F.col("label")))
    if stored is not None:
        late = _labels(stored.where("weight > 0"), late_label)
        known = known.join(stored, "row_id", "anti").unionByName(late)
    familiar = given.join(known, "row_id", "semi").count()
    if binom.sf(familiar - 1, given.count(), chance) < _UNLIKELY:  # so they were sent again
        return
    replaced = known.join(changes.where("weight > 0"), "row_id", "semi")
    # In a cumulative file, equal rows only trade their numbers.
    if lost := replaced.join(_labels(given, late_label), ["content", "label"], "anti").count():
        raise InputError(
            f"{lost:,} rows equal earlier ones in all but the label, and this table has many equal "
            "rows, so they may be new rows or corrections. Nothing was changed. Train with --id, "
            "send the earlier rows too, or use --accept to take them as corrections"
        )


def _chance_of_an_equal(trained: DataFrame) -> float:
    """Return Good and Turing's estimate for a new row: the share of the rows that have an equal."""
    number = F.substring_index("row_id", "-", -1)
    counted = F.when(number == "1", 0).when(number == "2", 2).otherwise(1)
    return float(trained.agg(F.avg(counted)).collect()[0][0])


def _labels(rows: DataFrame, label: Column) -> DataFrame:
    content = F.substring_index("row_id", "-", 1)
    return rows.select("row_id", content.alias("content"), _text(label).alias("label"))


def _text(column: Column) -> Column:
    return F.lower(column.cast("string"))
