"""Embed the train rows on Spark, and collect those that the index will hold."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.space import Space
from personas.spark.frames import array_column, collect, matrix, uniform
from personas.spark.ingest.identity import row_key
from personas.spark.training import samples
from personas.spark.training.context import Context
from personas.spark.udfs import map_arrow
from personas.store.shared import Shared

_ARRAYS = ("embedding", "errors", "leftover")


def embed(errors: DataFrame, space: Shared[Space]) -> DataFrame:
    """Return the table `embeddings`, from the train rows of the table `errors`."""

    def place(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            *arrays, _ = space.get().entries(samples.to_examples(batch, space.get().task))
            columns = [batch["row_id"], *map(array_column, arrays), batch["weight"], batch["label"]]
            yield pa.record_batch(columns, ["row_id", *_ARRAYS, "weight", "label"])

    rows = samples.example_columns(samples.in_split(errors, "train"))
    id_type = errors.schema["row_id"].dataType.simpleString()
    arrays = ", ".join(f"{name} array<float>" for name in _ARRAYS)
    return map_arrow(rows, place, f"row_id {id_type}, {arrays}, weight double, label double")


def indexed_rows(context: Context, embeddings: DataFrame) -> tuple[np.ndarray, IndexedRows]:
    """Return the embeddings of up to `index.max_rows` rows, and what is known of each."""
    most = context.settings.index.max_rows
    ticket = uniform(F.col("row_id").cast("string"), salt="index").alias("ticket")
    is_kept = F.col("ticket") < most / context.rows_in("train")
    table = collect(
        embeddings.select(
            ticket, row_key(context.inputs).alias("key"), "weight", "label", *_ARRAYS
        ).where(is_kept)
    )
    order = np.argsort(table["ticket"].to_numpy())[:most]
    vectors, errors, residual = (matrix(table[name])[order] for name in _ARRAYS)
    weight = table["weight"].to_numpy()[order] if context.settings.data.weight else None
    indexed = IndexedRows(
        errors, residual, weight, *(table[name].to_numpy()[order] for name in ("key", "label"))
    )
    return vectors, indexed
