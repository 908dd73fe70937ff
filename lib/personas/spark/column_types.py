"""Fit a batch's columns to the types of a stored table.

A column of a table has one type, yet an id is text in a CSV batch and a number in the next.
"""

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas.spark.table import quoted

_HOLD_ANY_PRECISION = (T.DoubleType(), T.TimestampType(), T.TimestampNTZType())


def reconcile(batch: DataFrame, stored: DataFrame) -> tuple[DataFrame, DataFrame | None]:
    """Return the batch in the table's types, and the table anew if a type cannot hold the batch."""
    kept = {field.name.lower(): field for field in stored.schema}
    casts, widened = {}, {}
    for field in batch.schema:
        old = kept.get(field.name.lower(), field)
        # Delta itself adds the new fields of a struct.
        if old.dataType == field.dataType or old.dataType.typeName() == "struct":
            continue
        wanted = old.dataType
        if not _fits(batch.select(F.col(quoted(field.name)).alias("cell")), wanted):
            wanted = _holding_both(field.dataType, old.dataType)
            widened[old.name] = _cast(old.name, wanted)
        casts[field.name] = _cast(field.name, wanted)
    return batch.withColumns(casts), stored.withColumns(widened) if widened else None


def _fits(cells: DataFrame, wanted: T.DataType) -> bool:
    """Tell whether every value comes back from that type as it was.

    `007` would not, from a number.
    """
    own = cells.schema[0].dataType
    if wanted == T.StringType():
        return True
    there = f"try_cast(cell AS {wanted.simpleString()})"
    survives = f"try_cast({there} AS {own.simpleString()}) <=> cell"
    if own == T.StringType() and wanted in _HOLD_ANY_PRECISION:
        survives = f"isnull({there}) = isnull(cell)"
    try:
        return cells.where(f"NOT ({survives})").isEmpty()
    except AnalysisException:  # there is no cast between the two
        return False


def _holding_both(*pair: T.DataType) -> T.DataType:
    if all(isinstance(each, T.IntegralType) for each in pair):
        return T.LongType()
    is_number = all(isinstance(each, T.IntegralType | T.FloatType | T.DoubleType) for each in pair)
    return T.DoubleType() if is_number else T.StringType()


def _cast(name: str, wanted: T.DataType) -> Column:
    return F.col(quoted(name)).cast(wanted)
