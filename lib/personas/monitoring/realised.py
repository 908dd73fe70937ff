"""Compute figures for served selections whose labels have come.

Each comparison is on the same rows.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.features.classes import positions_among
from personas.ingest.schema import plain
from personas.tasks.losses import AbsoluteError
from personas.tasks.task import Classification, Task

_COUNTS = ("rows", "labelled", "unanswered", "compared", "unseen_classes")
# Each is summed beside the weight of the rows that have it.
_MEANS = (
    *("loss", "mae", "blend_mae", "accuracy", "coverage"),
    *("pick_loss", "single_best_loss", "oracle_loss", "single_best_mae", "oracle_mae"),
)
SUMS = (*_COUNTS, *_MEANS, *(f"{name}_weight" for name in _MEANS))


def by_row(served: pa.Table, overall_rankings: dict[str, list[str]], task: Task) -> pd.DataFrame:
    """Return the `SUMS` for each row.

    `served` has selections with their `label` and `weight`, or nulls.
    """
    rows = served.drop_columns({"predictions"} & set(served.column_names)).to_pandas()
    is_labelled, is_answered = rows["label"].notna(), rows["algorithm"].notna()
    found: dict[str, Any] = {
        "rows": 1,
        "labelled": is_labelled,
        "unanswered": is_labelled & ~is_answered,
    }
    if isinstance(task, Classification):
        label = positions_among(rows["label"], task.classes)
        estimate = _answers(served["probabilities"], task)
        inside = [
            at >= 0 and own is not None and task.classes[at] in own
            for at, own in zip(label, rows["classes"], strict=True)
        ]
        found |= {
            "accuracy": positions_among(rows["estimate"], task.classes) == label,
            "coverage": inside,
            "unseen_classes": is_labelled & (label < 0),
        }
    else:
        label, empty = rows["label"].to_numpy(), pd.Series(np.nan, rows.index)
        estimate = rows["estimate"].to_numpy()
        found |= {
            "mae": (rows["prediction"] - label).abs(),
            "blend_mae": (rows.get("blend", empty) - label).abs(),
        }
        if "lower" in rows:
            found["coverage"] = (
                rows["label"].between(rows["lower"], rows["upper"]).where(rows["lower"].notna())
            )
    found["loss"] = task.loss(label, estimate)
    if "predictions" in served.column_names:
        found |= _against_the_pool(
            plain(served["predictions"]), rows, label, overall_rankings, task
        )
        found["compared"] = is_labelled & np.isfinite(found["pick_loss"])

    table = pd.DataFrame(found, columns=SUMS, dtype=float)
    for name in _MEANS:
        weight = rows["weight"].where(is_labelled & is_answered & table[name].notna())
        table[name], table[f"{name}_weight"] = table[name] * weight, weight
    return table.fillna(0)


def _against_the_pool(
    predictions: pa.StructArray,
    rows: pd.DataFrame,
    label: np.ndarray,
    overall_rankings: dict[str, list[str]],
    task: Task,
) -> dict[str, np.ndarray]:
    """Return the losses of the pick, the single best and the oracle on labelled rows.

    Where the single best is silent the next best stands in, as it would in use.
    """
    names = pd.Index([field.name for field in predictions.type])
    answers = np.stack([_answers(each, task) for each in predictions.flatten()], axis=1)
    losses, at = pd.DataFrame(task.loss(label[:, None], answers)), np.arange(len(rows))
    single = np.zeros(len(rows), int)
    for model, own in rows.groupby("model").indices.items():
        order = names.get_indexer(
            [name for name in overall_rankings.get(model, names) if name in names]
        )
        single[own] = (
            order[losses.iloc[own, order].notna().to_numpy().argmax(axis=1)] if len(order) else 0
        )
    chosen = {
        "pick": names.get_indexer(rows["algorithm"]),
        "single_best": single,
        "oracle": losses.fillna(np.inf).to_numpy().argmin(axis=1),
    }
    found = {f"{name}_loss": losses.to_numpy()[at, each] for name, each in chosen.items()}
    if answers.ndim == 2:
        found |= {
            f"{name}_mae": AbsoluteError()(label, answers[at, chosen[name]])
            for name in ("single_best", "oracle")
        }
    return found


def _answers(column: pa.Array | pa.ChunkedArray, task: Task) -> np.ndarray:
    if not isinstance(task, Classification):
        return np.asarray(column.to_numpy(zero_copy_only=False), float)
    table = pd.DataFrame(
        [dict(each or ()) for each in column.to_pylist()], columns=task.classes, dtype=float
    )
    return np.asarray(table.fillna(0).where(table.notna().any(axis=1), np.nan, axis=0))


def summarised(sums: pd.DataFrame) -> pd.DataFrame:
    """Turn the `SUMS` into figures, leaving out those that no row has."""
    means = pd.DataFrame({name: sums[name] / sums[f"{name}_weight"] for name in _MEANS})
    means["reduction"] = 1 - means["pick_loss"] / means["single_best_loss"]
    counts = sums[list(_COUNTS)].astype(int)
    idle = [name for name in ("compared", "unseen_classes") if not counts[name].any()]
    lacking = [name for name in means if name != "mae" and means[name].isna().all()]
    return counts.drop(columns=idle).join(means.drop(columns=lacking))
