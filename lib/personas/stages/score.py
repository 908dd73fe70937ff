"""Stage 3: every regressor's prediction and absolute error on every row that it has not seen."""

from collections.abc import Iterator

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.method.pool import Pool
from personas.stages.frames import matrix, spread
from personas.storage.shared import Shared


def score(rows: DataFrame, pool: Shared[Pool]) -> DataFrame:
    """The features ride along, which spares every later stage a join of the widest table."""
    names = pool.get().names

    def predict(batches: Iterator[pd.Series]) -> Iterator[pd.DataFrame]:
        models = pool.get()
        for features in batches:
            yield pd.DataFrame(models.predict(matrix(features)), columns=names)

    predictions = F.pandas_udf(predict, ", ".join(f"{name} double" for name in names))  # type: ignore[call-overload]
    unseen = spread(rows.where(F.col("split") != "pool"))
    errors = (F.abs(F.col("predictions")[name] - F.col("label")).alias(name) for name in names)
    return unseen.select("*", predictions("features").alias("predictions")).select(
        "row_id",
        "split",
        "label",
        "predictions",
        F.struct(*errors).alias("errors"),
        "features",
        "unit",
        "block",
    )
