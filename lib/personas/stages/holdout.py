"""Collect the validation rows on which a retrained model meets its predecessor."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.method import packing
from personas.method.holdout import Holdout
from personas.stages import reading
from personas.stages.frames import collect, id_key, lowest, raw_column, raw_frame

_MOST_ROWS = 10_000
_MOST_CELLS = 8_000_000


def holdout(dealt: DataFrame, survey: reading.Survey) -> Holdout:
    """The validation rows with the lowest keys, which are those that a model remembers."""
    key = id_key(F.col("row_id") if survey.id else reading.first_content_id())
    columns = survey.schema.columns
    held = dealt.where(F.col("split") == "validation").select(
        key.alias("key"), "label", raw_column(dealt).alias("raw"), *packing.PACKED
    )
    rows = min(_MOST_ROWS, _MOST_CELLS // len(columns))
    table = packing.unpack(survey.schema, collect(lowest(held, rows, "key")))
    return Holdout(
        table["key"].to_numpy(),
        table["label"].to_numpy(),
        {(column.title, column.kind): table[column.slot] for column in columns},
        raw_frame(table).rename(columns={column.slot: column.name for column in survey.raw}),
        survey.answers,
    )
