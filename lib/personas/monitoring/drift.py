"""Describe how a selection's rows and picks differ from those of the model's validation rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas import caps
from personas.engine import ROWS, Figure, Table
from personas.features.rows import inputs_of
from personas.ingest import ids
from personas.ingest.packing import matrix
from personas.model.predictor import Predictor
from personas.monitoring.harm import Harm, foresee
from personas.neighbours.horizon import Horizon


@dataclass(frozen=True)
class Drift:
    rows: int
    distance: float  # the mean distance to the indexed rows, as a multiple of validation's
    unusual_share: float
    validation_unusual_share: float
    pick_shift: float
    pick_shares: dict[str, float]
    validation_pick_shares: dict[str, float]
    loss_ratio: float
    moved: str  # columns
    broken: str
    later_rows: int = 0  # than the last label. That is what a model is for, and so no drift

    @property
    def size(self) -> float:
        """Return the share of rows that are newly unusual, or whose picks have moved."""
        return max(self.unusual_share - self.validation_unusual_share, self.pick_shift)

    def __str__(self) -> str:
        return (
            f"rows lie {self.distance:.2f} times as far from the indexed rows as in validation; "
            f"{self.unusual_share:.1%} are unusual, against {self.validation_unusual_share:.1%}; "
            f"{self.pick_shift:.1%} of picks have moved"
            + f"; the loss should be {self.loss_ratio:.2f} times validation's"
            * (not np.isnan(self.loss_ratio))
            + f"; broken columns: {self.broken}" * bool(self.broken)
            + f"; columns that moved: {self.moved}" * bool(self.moved)
            + f"; {self.later_rows:,} rows lie after the last label" * bool(self.later_rows)
        )

    def table(self, model: str) -> pd.DataFrame:
        return pd.DataFrame([{"model": model, "drift": self.size, **vars(self)}])


def measure(answered: Table, predictor: Predictor, recent_loss: float | None) -> Drift:
    """Compare a batch with the validation rows.

    `answered` has each row's answers, `content`, `features`, and any `raw` and `row_id`.
    """
    sums = answered.cast({"unusual": pa.int32()}).aggregate(
        ["algorithm"],
        rows=ROWS,
        far=("sum", "remoteness"),
        odd=("sum", "unusual"),
        loss=("sum", "expected_loss"),
        answered=("count", "expected_loss"),
    )
    totals, novelty = sums.collect().to_pandas().set_index("algorithm"), predictor.selector.novelty
    names, rows = predictor.pool.names, int(totals["rows"].sum())
    shares = totals["rows"].reindex(names, fill_value=0).to_numpy() / max(rows, 1)
    expected_loss = totals["loss"].sum() / (totals["answered"].sum() or np.nan)
    harm = Harm(np.nan)
    if rows:
        harm = foresee(predictor, *_some_of(answered, rows, predictor), expected_loss, recent_loss)
    return Drift(
        rows=rows,
        distance=float(totals["far"].sum() / rows) if rows else np.nan,
        unusual_share=float(totals["odd"].sum() / max(rows, 1)),
        validation_unusual_share=novelty.unusual_share,
        pick_shift=novelty.pick_shift(shares) if rows else 0.0,
        pick_shares=dict(zip(names, shares.tolist(), strict=True)),
        validation_pick_shares=dict(zip(names, novelty.pick_shares, strict=True)),
        later_rows=_later_rows(answered, predictor.selector.policy.horizon),
        **vars(harm),
    )


def _later_rows(answered: Table, horizon: Horizon | None) -> int:
    if horizon is None:
        return 0

    def counted(batch: pa.Table) -> dict[str, list[int]]:
        return {"rows": [int((horizon.ahead(matrix(batch["features"])) > 0).sum())]}

    counts = answered.select("features").map(counted, {"rows": pa.int64()})
    return int(counts.totals(rows=("sum", "rows"))["rows"] or 0)


def _some_of(answered: Table, count: int, predictor: Predictor) -> tuple[np.ndarray, pd.DataFrame]:
    """Draw rows by their ids, and only then fetch their features, which equal rows share."""
    width = len(predictor.inputs.encoding.features)
    named = answered.only("row_id", "content")
    named = named if "row_id" in named.columns else ids.with_content_ids(named, [])
    drawn = ids.sample(named, caps.DRIFT_ROWS, width, count)
    wanted, own = drawn["content"].unique(), answered.only("content", "features", "raw")
    first: dict[str, Figure] = {name: ("first", name) for name in own.columns[1:]}
    found = own.where("content", "in", wanted.to_pylist()).aggregate(["content"], **first).collect()
    return inputs_of(found.take(pc.index_in(drawn["content"], found["content"].combine_chunks())))
