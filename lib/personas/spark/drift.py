"""How a selection's rows and picks differ from those of the model's validation rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.selection.predictor import Predictor
from personas.spark.frames import collect


@dataclass(frozen=True)
class Drift:
    rows: int
    distance: float  # the mean distance to the indexed rows, as a multiple of validation's
    unusual_share: float
    validation_unusual_share: float
    pick_shift: float
    pick_shares: dict[str, float]
    validation_pick_shares: dict[str, float]

    @property
    def size(self) -> float:
        """The share of rows that are newly unusual, or whose picks have moved."""
        return max(self.unusual_share - self.validation_unusual_share, self.pick_shift)

    def __str__(self) -> str:
        return (
            f"rows lie {self.distance:.2f} times as far from the indexed rows as in validation; "
            f"{self.unusual_share:.1%} are unusual, against {self.validation_unusual_share:.1%}; "
            f"{self.pick_shift:.1%} of picks have moved"
        )

    def table(self, model: str) -> pd.DataFrame:
        return pd.DataFrame([{"model": model, "drift": self.size, **vars(self)}])


def measure(selections: DataFrame, predictor: Predictor) -> Drift:
    sums = selections.groupBy("algorithm").agg(
        F.count("*").alias("rows"),
        F.sum("remoteness").alias("far"),
        F.count_if("unusual").alias("odd"),
    )
    totals, novelty = collect(sums).to_pandas().set_index("algorithm"), predictor.selector.novelty
    names, rows = predictor.pool.names, int(totals["rows"].sum())
    shares = totals["rows"].reindex(names, fill_value=0).to_numpy() / max(rows, 1)
    return Drift(
        rows=rows,
        distance=float(totals["far"].sum() / rows) if rows else np.nan,
        unusual_share=float(totals["odd"].sum() / max(rows, 1)),
        validation_unusual_share=novelty.unusual_share,
        pick_shift=novelty.pick_shift(shares) if rows else 0.0,
        pick_shares=dict(zip(names, shares.tolist(), strict=True)),
        validation_pick_shares=dict(zip(names, novelty.pick_shares, strict=True)),
    )
