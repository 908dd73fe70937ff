"""Compute AUC and average precision on Spark, with one task for each group of rows."""

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.evaluation.ranking import FIGURES, ranking_figures
from personas.spark.frames import collect
from personas.spark.udfs import apply_to_groups


def ranked(rows: DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return the figures by `keys`, which are text. Rows without a `score` do not count."""

    def measure(group: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame([{**group.iloc[0][keys], **ranking_figures(group)}])

    scored = rows.where(F.col("score").isNotNull() & (F.col("weight") > 0))
    groups = scored.select(*keys, "score", "is_positive", "weight", "block").groupBy(*keys)
    fields = [*(f"{key} string" for key in keys), *(f"{name} double" for name in FIGURES)]
    found = collect(apply_to_groups(groups, measure, ", ".join(fields)))
    return found.to_pandas().set_index(keys)
