"""Draw what happened against what the model expected, for groups of test rows."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from personas.report.figures import COLOURS, legend, list_down

_TITLES = ["Actual", "Expected"]
_MOST_LEVELS = 14


def by_tenth(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the mean `outcome` and `estimate` of each tenth of the weight, by rising estimate."""
    rows = rows.dropna(subset="estimate").sort_values("estimate", kind="stable")
    tenth = np.ceil(10 * rows["weight"].cumsum() / rows["weight"].sum() - 1e-9)
    sums = rows[["outcome", "estimate"]].mul(rows["weight"], axis=0).groupby(tenth).sum()
    return sums.div(rows["weight"].groupby(tenth).sum(), axis=0)


def lift(axes: Axes, tenths: pd.DataFrame) -> None:
    lines = [
        axes.plot(tenths.index, tenths[name], "o-", color=colour, markersize=4)[0]
        for name, colour in zip(tenths, COLOURS, strict=False)
    ]
    axes.set(xlabel="Tenth of the rows, by their estimate", ylabel="Mean", xticks=range(1, 11))
    legend(axes, lines, _TITLES)


def by_segment(axes: Axes, segments: pd.DataFrame) -> None:
    shown = segments[:_MOST_LEVELS]
    places = list_down(axes, shown["level"].tolist())
    bars = [
        axes.barh(places + offset, shown[name], 0.38, color=colour)
        for name, offset, colour in zip(
            ("label_mean", "estimate_mean"), (-0.2, 0.2), COLOURS, strict=False
        )
    ]
    axes.set_xlabel("Mean")
    legend(axes, bars, _TITLES)
