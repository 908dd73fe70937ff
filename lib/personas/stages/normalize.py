"""Write each row's performance vector. `embedding/performance.py` has the formulas."""

from typing import Any

import numpy as np
import pyarrow as pa

from personas.config import Settings
from personas.embedding.performance import vectors
from personas.engine import Table, by_name
from personas.features.rows import by_algorithm, label_of
from personas.methods import method_for
from personas.training.context import Context, Facts


def resolved(settings: Settings) -> Facts:
    return {"normalize.formula": settings.normalize.formula or method_for(settings).task.formula}


def perform(context: Context) -> Facts:
    [formula], bounds = resolved(context.settings).values(), context.settings.normalize.label_bounds
    context.write_table("performance", normalize(context.table("errors"), formula, bounds))
    return {}


def normalize(errors: Table, formula: str, label_bounds: tuple[float, float] | None) -> Table:
    """Take the bounds of the label, unless they are given, and the mean error from train rows."""
    errors = errors.only("row_id", "split", "errors", "label", "class_number")
    train, mean_error = errors.where("split", "==", "train"), 1.0
    if formula == "regret":
        label_bounds, mean_error = (0, 0), _mean_error(train)
    bounds = label_bounds or label_range(train)

    def performance(batch: pa.Table) -> dict[str, Any]:
        found = vectors(formula, by_algorithm(batch["errors"]), label_of(batch), bounds, mean_error)
        return by_name(batch) | {"performance": found}

    types = errors.types("row_id", "split") | {"performance": pa.list_(pa.float64())}
    return errors.map(performance, types)


def label_range(rows: Table) -> tuple[float, float]:
    label = "class_number" if "class_number" in rows.columns else "label"
    low, high = rows.totals(low=("min", label), high=("max", label)).values()
    return low, high


def _mean_error(train: Table) -> float:
    def summed(batch: pa.Table) -> dict[str, Any]:
        return {"rows": [len(batch)], "errors": by_algorithm(batch["errors"]).sum(axis=0)[None]}

    types = {"rows": pa.int64(), "errors": pa.list_(pa.float64())}
    sums = train.select("errors").map(summed, types).collect().to_pandas().sum()
    # Single precision hides the order of the sum, which follows the partitioning.
    return float((sums["errors"] / sums["rows"]).astype(np.float32).mean(dtype=float))
