"""Compare a model that ran in shadow with what was served, on the same rows.

`paired` has sums by `model`, `block` and perhaps `batch`: the `rows`, their `loss_weight`, the
challenger's `loss`, and the loss of what was `served`.
"""

import pandas as pd

from personas.tasks.significance import can_tell, doubt

_FIGURES = ["shared_rows", "versus_served", "versus_served_low", "versus_served_high"]


def by_batch(paired: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    records = [(*key, *_compared(own)) for key, own in paired.groupby(keys)]
    return pd.DataFrame(records, columns=[*keys, *_FIGURES]).set_index(keys)


def verdicts(paired: pd.DataFrame, loss: str) -> list[str]:
    """Give each challenger its verdict over all batches.

    The errors of a batch are correlated, so if there are enough batches, each counts once.
    """
    said = []
    for model, own in paired.groupby("model"):
        unit = "batch" if "batch" in own else "block"
        batches = own.groupby(unit).sum(numeric_only=True)
        rows, gap, low, high = _compared(
            batches if can_tell(batches["loss_weight"].to_numpy()) else own
        )
        outcome = (
            "better than" if high < 0 else "worse than" if low > 0 else "not clearly apart from"
        )
        interval = (
            "too few for an interval"
            if pd.isna(low)
            else f"95% interval: {low:+.3g} to {high:+.3g}"
        )
        said.append(
            f"In shadow, model {model} is {outcome} what was served: on the same {rows:,.0f} rows "
            f"its {loss} differs by {gap:+.3g} ({interval})."
        )
    return said


def _compared(sums: pd.DataFrame) -> tuple[float, float, float, float]:
    gaps, sizes = (sums["loss"] - sums["served"]).to_numpy(), sums["loss_weight"].to_numpy()
    gap, half_width = gaps.sum() / sizes.sum(), doubt(gaps, sizes)
    return sums["rows"].sum(), gap, gap - half_width, gap + half_width
