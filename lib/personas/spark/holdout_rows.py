"""Collect the validation rows on which a retrained model meets its predecessor."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.features import packing
from personas.selection.holdout import Holdout
from personas.spark import reading
from personas.spark.frames import (
    collect,
    id_key,
    label_number,
    lowest,
    raw_column,
    raw_frame,
    weight_column,
)
from personas.spark.survey import Survey

_MOST_ROWS = 10_000
_MOST_CELLS = 8_000_000


def holdout(dealt: DataFrame, survey: Survey) -> Holdout:
    """The validation rows with the lowest keys, which are those that a model remembers."""
    key = id_key(F.col("row_id") if survey.id else reading.first_content_id())
    columns = survey.schema.columns
    held = dealt.where(F.col("split") == "validation").select(
        key.alias("key"),
        label_number(dealt).alias("label"),
        weight_column(dealt).alias("weight"),
        raw_column(dealt).alias("raw"),
        *packing.PACKED,
    )
    rows = min(_MOST_ROWS, _MOST_CELLS // len(columns))
    table = packing.unpack(survey.schema, collect(lowest(held, rows, "key")))
    raw = raw_frame(table).rename(columns={column.slot: column.name for column in survey.raw})
    return Holdout(
        table["key"].to_numpy(),
        table["label"].to_numpy(),
        pa.table({f"{column.kind} {column.title}": table[column.slot] for column in columns}),
        pa.Table.from_pandas(raw, preserve_index=False),
        survey.answers,
        table["weight"].to_numpy(),
    )
