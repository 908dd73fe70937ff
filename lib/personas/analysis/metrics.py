"""Compare selectors on the same rows, with block-bootstrap intervals, and say which to use."""

import numpy as np
import pandas as pd

from personas.tasks.task import Task

RIVALS = {
    "raw_neighbours": "neighbours on the raw features",
    "error_forest": "a random forest on the errors",
    "average": "the plain average of the pool",
    "stack_snapped": "a boosted stack snapped to a pick",
    "stack_free": "a boosted stack",
    "refitted_catboost": "CatBoost refitted on all training rows",
    "tuned_boosting": "one tuned boosted model",
}
_RESAMPLES = 1_000
_INTERVAL = [0.025, 0.975]


def compare(totals: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One row a selector, from `totals`: `rows`, `error` and `hits` by `selector` and `block`."""
    selectors = list(totals["selector"].unique())
    errors, rows = (
        totals.pivot(index="block", columns="selector", values=name)[selectors]
        for name in ("error", "rows")
    )
    blocks, sizes = len(errors), rows.iloc[:, 0].to_numpy()
    draws = np.random.default_rng(seed).multinomial(blocks, [1 / blocks] * blocks, _RESAMPLES)
    resampled = pd.DataFrame(
        draws @ errors.to_numpy() / (draws @ sizes)[:, None], columns=selectors
    )
    mae = errors.sum() / sizes.sum()

    def over(gain: pd.Series, whole: float) -> pd.Series:
        return gain / whole if whole > 0 else gain * 0

    best = mae["single_best"]
    table = pd.DataFrame({"mae": mae, "reduction": over(best - mae, best)})
    table["gap_closed"] = over(best - mae, best - mae["oracle"])
    table["accuracy"] = totals.groupby("selector")["hits"].sum(min_count=1) / sizes.sum()
    reductions = (1 - resampled.div(resampled["single_best"], axis=0)).fillna(0)
    table[["reduction_low", "reduction_high"]] = reductions.quantile(_INTERVAL).T
    for ours in ("personas", "blend"):
        if ours in selectors:
            name = f"versus_{ours}"
            table[name] = mae - mae[ours]
            differences = resampled.sub(resampled[ours], axis=0)
            table[[f"{name}_low", f"{name}_high"]] = differences.quantile(_INTERVAL).T
    return table.rename_axis("selector").reset_index()


def verdict(table: pd.DataFrame, single_best: str, task: Task) -> str:
    """Prefer the simplest choice that nothing beats beyond the interval."""
    rows = table.set_index("selector")
    ours, (loss, thing) = "personas", task.words
    if "blend" in rows.index and rows.at["blend", "versus_personas_high"] < 0:
        ours = "blend"
    pays = rows["reduction_low"] > 0
    rivals = rows[rows.index.isin(list(RIVALS)) & pays]
    if pays[ours]:
        rivals = rivals[rivals[f"versus_{ours}_high"] < 0]

    def gain(selector: str) -> str:
        reduction = rows.at[selector, "reduction"]
        return f"its {loss} is {reduction:.1%} below that of {single_best}, the best single {thing}"

    if len(rivals):
        rival = str(rivals["mae"].idxmin())
        return f"On this table, use {RIVALS[rival]}, not per-row selection: {gain(rival)}."
    if not pays[ours]:
        return f"On this table, use one {thing}, {single_best}: nothing beats it beyond the noise."
    return f"On this table, use the {'blend' if ours == 'blend' else 'per-row pick'}: {gain(ours)}."
