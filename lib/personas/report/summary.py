"""Lay out plain tables for the terminal, such as the one that ends a run."""

import pandas as pd

from personas.evaluation.verdict import BASELINES
from personas.tasks.task import Classification, Task

_TITLES = {
    "estimate": "estimate (what is served)",
    "single_best": "the best single algorithm",
    "personas": "one algorithm picked for each row",
    "blend": "the blend of the algorithms",
    "schedule": "a schedule of solvers",
    "constant": "a constant",
    **{name: name.replace("_", " ") for name in BASELINES},
    "oracle": "the best pick, in hindsight",
}
_OF_DECISIONS = {
    "auc": "The estimate's AUC",
    "average_precision": "Its average precision",
    "payoff": "The payoff for each row",
}


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def summarise(metrics: pd.DataFrame, task: Task, verdict: str, fell_back: bool) -> str:
    rows, has_classes = metrics.set_index("selector"), isinstance(task, Classification)
    share = "accuracy" if has_classes else "picks best"
    lines = [f"{'':34}{task.heading:>13}{'reduction':>11}{'95% interval':>22}{share:>12}"]
    for name, row in rows.loc[[name for name in _TITLES if name in rows.index]].iterrows():
        bounds = row.reduction_low, row.reduction_high
        interval = "cannot tell" if pd.isna(bounds[0]) else "{:.1%} to {:.1%}".format(*bounds)
        accuracy = "" if pd.isna(row.accuracy) else f"{row.accuracy:.1%}"
        figures = f"{row.loss:>13.5g}{row.reduction:>11.1%} {interval:>21}{accuracy:>12}"
        lines.append(f"{_TITLES[name]:34}{figures}".rstrip())
    if pd.notna(coverage := rows["coverage"].max()):
        what = "set of classes" if has_classes else "interval"
        lines.append(f"\nThe {what} covers {coverage:.1%} of the test rows.")
    served = rows.reindex(["estimate"]).iloc[0]
    for name, title in _OF_DECISIONS.items():
        if pd.notna(served[name]):
            low, high = served[[f"{name}_low", f"{name}_high"]]
            interval = "" if pd.isna(low) else f" ({low:.3g} to {high:.3g})"
            lines.append(f"{title} is {served[name]:.3g}{interval}.")
    if pd.notna(served["balance"]):
        lines.append(f"The estimates add up to {served['balance']:.1%} of the test rows' labels.")
    if fell_back:
        lines.append("\nValidation showed no gain, so picks fall back to the single best model.")
    if served["loss"] != rows.at["personas", "loss"]:
        lines.append("\nUse the column estimate. The column algorithm has the pick, which differs.")
    return "\n".join([*lines, "", verdict])
