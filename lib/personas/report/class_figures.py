"""Draw what probabilities are good for: ranking rows, deciding, and being taken at their word."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from personas.report.contents import ReportData
from personas.report.figures import COLOURS, GREY, heat_map, legend, shortened

MOST_CONFUSED = 10  # classes; more would not fit


def gains(axes: Axes, curve: pd.DataFrame) -> None:
    axes.axline((0, 0), slope=1, color=GREY, linestyle="--")
    axes.plot([*curve["chosen"], 0], [*curve["found"], 0], color=COLOURS[0])
    axes.set(xlabel="Rows taken, likeliest first", ylabel="Positives found")
    _in_percent(axes)


def payoff(axes: Axes, curve: pd.DataFrame, served: float) -> None:
    [line] = axes.plot(curve.index, curve["payoff"], color=COLOURS[0])
    level = axes.axhline(served, color=COLOURS[1], linestyle="--")
    axes.axhline(0, color=GREY, linewidth=0.7)
    axes.set(xlabel="Threshold", ylabel="Payoff for each row")
    legend(axes, [line, level], ["At that threshold", "As served"])


def precision_and_recall(axes: Axes, curve: pd.DataFrame) -> None:
    titles = {"found": "Positives that are found", "precision": "Chosen rows that are right"}
    lines = [
        axes.plot(curve.index, curve[name], color=colour)[0]
        for name, colour in zip(titles, COLOURS, strict=False)
    ]
    axes.set_xlabel("Threshold")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(axes, lines, list(titles.values()))


def calibration(axes: Axes, shown: ReportData) -> None:
    """Draw it for the positive class, or without one for each row's likeliest."""
    rows, given = shown.served.rows, np.asarray(shown.served.probabilities)
    positive = shown.decision_rule.positive
    asked = given.argmax(axis=1) if positive is None else np.full(len(given), positive)
    parts = pd.DataFrame({"said": given[rows.index, asked], "true": rows["label"] == asked})
    tenth = (10 * parts["said"].rank(pct=True) - 1e-9).astype(int)
    sums = parts.mul(rows["weight"], axis=0).groupby(tenth).sum()
    means = sums.div(rows["weight"].groupby(tenth).sum(), axis=0)
    axes.plot(*[[means.min().min(), means.max().max()]] * 2, color=GREY, linestyle="--")
    axes.plot(means["said"], means["true"], "o-", color=COLOURS[0], markersize=4)
    axes.set(xlabel="Probability given", ylabel="How often it is so")
    _in_percent(axes)


def confusion(axes: Axes, shown: ReportData) -> None:
    rows = shown.served.rows
    chosen = shown.decision_rule.choose(np.asarray(shown.served.probabilities))
    label = rows["label"].astype(int)
    table = pd.crosstab(label, chosen, rows["weight"], aggfunc="sum", normalize="index")
    table = table.reindex(columns=range(len(shown.classes)), fill_value=0)
    heat_map(axes, table.rename(index=shown.classes.__getitem__))
    names = [shortened(name, 16) for name in shown.classes]
    slant = {"rotation": 40, "ha": "right"} if len("".join(names)) > 30 else {}
    axes.set_xticks(range(len(names)), names, **slant)  # type: ignore[arg-type]
    axes.set(xlabel="Estimate", ylabel="True class")


def _in_percent(axes: Axes) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 3) + 0:g}%")
