"""Draw the report's figures, each narrow enough to read on a phone."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter
from sklearn.decomposition import PCA

COLOURS = ["#2a6fb0", "#e0862b", "#2e9367", "#c8443c", "#8760b8", "#8c5a46", "#d46db0", "#17a2b0"]
GREY = "#9aa3ad"

_STYLE: Any = {
    "text.parse_math": False,  # a name such as $x$ stays text
    "svg.fonttype": "none",  # the browser has the fonts for every script
    "svg.hashsalt": "personas",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
}
_DOTS: dict[str, Any] = {"s": 9, "alpha": 0.65, "linewidths": 0, "rasterized": True}
_WIDTH = 4.4
_MAPPED_ROWS = 1_500
_MOST_ALGORITHMS = 10
_LONGEST_NAME = 40


def picture(draw: Callable[..., None], *arguments: Any) -> str:
    """Return an SVG as a data URL. Inside an <img>, nothing in it can run."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_WIDTH, 3.3), layout="constrained")
        draw(figure.subplots(), *arguments)
        figure.savefig(buffer := io.BytesIO(), format="svg", dpi=160, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def comparison(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw each selector's gain over the single best.

    `rows` has `title`, `is_ours`, and `reduction` with its bounds.
    """
    places = list_down(axes, rows["title"])
    rows = rows.fillna(dict.fromkeys(["reduction_low", "reduction_high"], rows["reduction"]))
    colours = np.where(rows["is_ours"], COLOURS[0], "#5b6570")
    axes.axvline(0, color=GREY, linewidth=1)
    axes.hlines(places, rows["reduction_low"], rows["reduction_high"], colors=colours.tolist())
    axes.scatter(rows["reduction"], places, c=colours, s=22, zorder=3)
    # One hopeless baseline should not squeeze the rest together.
    left = max(min(rows["reduction_low"].min(), 0), -max(rows["reduction_high"].max(), 0.1))
    axes.set_xlim(left=1.08 * left - 0.002)
    for place, reduction in zip(places, rows["reduction"], strict=True):
        if reduction < left:
            axes.text(left, place, f"◂ {reduction:.0%}", va="center", backgroundcolor="white")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 3) + 0:g}%")
    axes.set_xlabel("Below the single best")


def point_map(axes: Axes, vectors: np.ndarray, groups: np.ndarray, names: Sequence[str]) -> None:
    vectors, groups = vectors[:_MAPPED_ROWS], groups[:_MAPPED_ROWS]
    padded = np.column_stack([vectors, np.zeros((len(vectors), 2))])
    with np.errstate(invalid="ignore"):  # all rows may be alike
        points = PCA(2, svd_solver="full").fit_transform(np.vstack([padded, padded[:1]]))[:-1]
    common = pd.Series(groups).value_counts().index[: len(COLOURS)].sort_values()
    colour = {
        group: colour_at(group if len(names) <= len(COLOURS) else at)
        for at, group in enumerate(common)
    }
    dots = [colour.get(group, GREY) for group in groups]
    axes.scatter(points[:, 0], points[:, 1], c=dots, **_DOTS)
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    slack = np.where(high > low, 0.06 * (high - low), 1)
    across, upward = np.column_stack([low - slack, high + slack])
    axes.set(xticks=[], yticks=[], xlim=across, ylim=upward)
    legend(
        axes, [axes.scatter([], [], c=colour[g], s=12) for g in common], [names[g] for g in common]
    )


def pick_shares(axes: Axes, shares: pd.DataFrame) -> None:
    table = shares.pivot(index="algorithm", columns="selector", values="share")
    table = table.sort_values("oracle", ascending=False)
    places = list_down(axes, table.index)
    ours = axes.barh(places - 0.19, table["personas"], 0.38, color=COLOURS[0])
    oracle = axes.barh(places + 0.19, table["oracle"], 0.38, color=GREY)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend(axes, [ours, oracle], ["Per-row pick", "Oracle"])


def by_k(axes: Axes, metrics: pd.DataFrame, loss: str) -> None:
    parts = metrics["selector"].str.extract(r"^(?P<rule>[a-z_]+)_k(?P<k>\d+)$")
    rules = parts.assign(loss=metrics["loss"]).dropna().astype({"k": int})
    lines = _lines(axes, rules.pivot(index="k", columns="rule", values="loss"))
    best = metrics.set_index("selector").at["single_best", "loss"]
    lines["single best"] = axes.axhline(best, color=GREY, linestyle="--")
    axes.set(xlabel="Neighbours (k)", ylabel=loss)
    legend(axes, list(lines.values()), list(lines))


def ranks(axes: Axes, shares: pd.DataFrame) -> None:
    table = shares.pivot(index="algorithm", columns="rank", values="share")
    table = table.reindex(columns=range(1, len(table) + 1)).fillna(0)
    table = table.loc[(table @ table.columns).sort_values().index]
    heat_map(axes, table)
    step = len(table) // 12 + 1
    axes.set_xticks(range(0, len(table), step), list(map(str, table.columns[::step])))
    axes.set_xlabel("Place among the algorithms")


def frontier(axes: Axes, points: pd.DataFrame) -> None:
    routed = points[points["budget"].notna()].sort_values("cost")
    alone = points[points["budget"].isna()]
    axes.plot(routed["cost"], routed["score"], "-", color=COLOURS[0])
    axes.scatter(alone["cost"], alone["score"], c=GREY, s=14)
    ends = alone.loc[[alone["score"].idxmax(), alone["cost"].idxmin()]].drop_duplicates("selector")
    marks = [
        axes.scatter(end.cost, end.score, color=colour, s=30, zorder=3)
        for end, colour in zip(ends.itertuples(), COLOURS[1:], strict=False)
    ]
    legend(axes, marks, list(ends["selector"]))
    axes.margins(y=0.1)
    axes.set(xlabel="Mean cost", ylabel="Mean score")


def heat_map(axes: Axes, shares: pd.DataFrame) -> None:
    list_down(axes, shares.index)
    axes.imshow(shares, cmap="Blues", aspect="auto", vmin=0)
    for (row, column), share in np.ndenumerate(shares.to_numpy() * (len(shares) < 12 or np.nan)):
        if not np.isnan(share):  # there is room for figures
            colour = "white" if share > 0.6 * shares.max().max() else "black"
            axes.text(
                column, row, f"{100 * share:.0f}", ha="center", va="center", color=colour, size=8
            )


def who_wins(axes: Axes, personas: pd.DataFrame, usable: list[str]) -> None:
    errors = pd.DataFrame(map(dict, personas["errors"]), personas["persona"]).T.loc[usable]
    behind = errors / errors.min().where(errors.min() > 0) - 1
    shown = behind.loc[behind.min(axis=1).sort_values(kind="stable").index[:_MOST_ALGORITHMS]]
    list_down(axes, shown.index)
    axes.imshow(np.sqrt(shown), cmap="Blues_r", aspect="auto", vmin=0, vmax=0.7)
    for (row, column), share in np.ndenumerate(shown.to_numpy()):
        text = "best" if share == 0 else "level" if share < 0.005 else f"+{min(share, 9.99):.0%}"
        style: Any = {"color": "white" if share < 0.08 else "black", "size": 8}
        axes.text(column, row, text * bool(share >= 0), ha="center", va="center", **style)
    axes.set_xticks(range(len(personas)), list(map(str, personas["persona"])))
    axes.set_xlabel("Persona")


def pairs(axes: Axes, drawn: pd.DataFrame, margins: dict[str, Any]) -> None:
    kinds = dict(list(drawn.groupby("kind")))
    dots = [
        axes.scatter(own["feature_distance"], own["performance_distance"], c=colour_at(at), **_DOTS)
        for at, own in enumerate(kinds.values())
    ]
    for end in ("close", "far"):
        axes.axvline(margins["features"][end], color="black", linewidth=0.7, linestyle="--")
        axes.axhline(margins["performance"][end], color="black", linewidth=0.7, linestyle="--")
    axes.set(xlabel="Squared distance in features", ylabel="In performance")
    legend(axes, dots, [kind.replace("_", " ") for kind in kinds])


def training(axes: Axes, history: pd.DataFrame) -> None:
    lines = _dotted(axes, history["step"], history[["train_loss", "validation_loss"]])
    axes.set(xlabel="Step", ylabel="Loss")
    legend(axes, lines, ["Train batches", "Validation rows"])


def learning_curve(axes: Axes, points: pd.DataFrame, pool_rows: int) -> None:
    lines = _lines(axes, points.pivot(index="rows", columns="algorithm", values="loss"))
    lines["this run's pool"] = axes.axvline(pool_rows, color=GREY, linestyle="--")
    axes.set(xlabel="Rows fitted on", ylabel="Validation loss")
    legend(axes, list(lines.values()), list(lines))


def over_time(axes: Axes, table: pd.DataFrame, label: str, aim: float = np.nan) -> None:
    """Draw one line for each column. The index names the batches or periods."""
    lines = _dotted(axes, _list_across(axes, table.index), table)
    if not np.isnan(aim):
        axes.axhline(aim, color=GREY, linestyle="--")
    axes.set_ylabel(label)
    legend(axes, lines, list(table))


def shares_over_time(axes: Axes, shares: pd.DataFrame) -> None:
    common = shares.sum().nlargest(len(COLOURS)).index
    places, floors = _list_across(axes, shares.index), shares[common].cumsum(axis=1) - shares
    axes.bar(places, shares.sum(axis=1), 0.9, color=GREY)
    drawn = [
        axes.bar(places, shares[name], 0.9, floors[name], color=colour_at(at))
        for at, name in enumerate(common)
    ]
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend(axes, drawn, list(common))


def bars(axes: Axes, values: pd.Series, label: str, pattern: str) -> None:
    drawn = axes.barh(list_down(axes, values.index), values.clip(lower=0), 0.7, color=COLOURS[0])
    axes.bar_label(drawn, [pattern.format(value) for value in values], padding=3, size=8)
    axes.margins(x=0.15)
    axes.set_xlabel(label)


def _lines(axes: Axes, table: pd.DataFrame) -> dict[str, Any]:
    """Draw one line for each column, over an index that grows by factors."""
    lines = dict(zip(table, _dotted(axes, table.index, table), strict=True))
    axes.set_xscale("log")
    axes.set_xticks(table.index, [f"{value:,}" for value in table.index])
    axes.xaxis.set_minor_locator(NullLocator())
    return lines


def _dotted(axes: Axes, across: Any, table: pd.DataFrame) -> list[Any]:
    axes.set_prop_cycle(color=COLOURS)
    return list(axes.plot(across, table.to_numpy(float), "o-", markersize=3))


def list_down(axes: Axes, names: Sequence[str]) -> np.ndarray:
    places = np.arange(len(names))
    axes.set_yticks(places, [shortened(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    _figure(axes).set_figheight(max(2.6, 1.1 + 0.24 * len(names)))
    return places


def _list_across(axes: Axes, names: Sequence[str]) -> np.ndarray:
    places, step = np.arange(len(names)), len(names) // 7 + 1
    axes.set_xticks(
        places[::step], [shortened(name, 16) for name in names[::step]], rotation=30, ha="right"
    )
    return places


def legend(axes: Axes, handles: list[Any], names: list[str]) -> None:
    labels = list(map(shortened, names))
    widest = max(map(len, labels))
    columns = 3 if widest < 18 else 2 if widest < 28 else 1
    _figure(axes).legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=columns,
        columnspacing=1,
        handletextpad=0.4,
        markerscale=1.6,
    )


def _figure(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    # matplotlib hides a legend entry that starts with an underscore.
    text = "".join(filter(str.isprintable, name)).replace("_", " _", name.startswith("_"))
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-(longest // 2) + 1 :]}"


def colour_at(position: int) -> str:
    return COLOURS[position % len(COLOURS)]
