"""Draw how the personas divide the table, and who wins in each."""

import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from personas.report.figures import colour_at, list_down, shortened
from personas.segments.cards import number

Box = tuple[float, float, float, float]  # left, top, width, height

_LETTERS, _LINES = 62, 19  # that fit across and down the whole map
_MOST_ALGORITHMS = 10


def regions(axes: Axes, personas: pd.DataFrame, loss: str) -> None:
    """Draw a treemap, in which each persona's area is its share of the rows."""
    boxes = _divided((0, 0, 1, 1), personas["share"].to_numpy())
    for persona, (left, top, width, height) in zip(personas.itertuples(), boxes, strict=True):
        style = {"facecolor": colour_at(persona.persona), "edgecolor": "white", "linewidth": 2}
        axes.add_patch(Rectangle((left, top), width, height)).update(style)
        letters, room = max(int(width * _LETTERS) - 2, 4), max(int(height * _LINES) - 1, 1)
        error = number(dict(persona.errors)[persona.best_algorithm])
        said = [
            f"{persona.persona} · {persona.share:.0%}",
            shortened(f"Use {persona.best_algorithm}", letters),
            shortened(f"{loss} {error}", letters),
            *textwrap.wrap(
                shortened(persona.description, 200),
                letters,
                max_lines=max(room - 3, 1),
                placeholder="…",
            ),
        ]
        for line, text in enumerate(said[:room]):
            place = left + 0.015, top + (line + 1) / _LINES
            axes.text(*place, text, color="white", size=8, weight="normal" if line else "bold")
    axes.set(xlim=(0, 1), ylim=(1, 0))
    axes.set_axis_off()


def who_wins(axes: Axes, personas: pd.DataFrame) -> None:
    errors = pd.DataFrame(map(dict, personas["errors"]), personas["persona"]).T
    behind = errors / errors.min().where(errors.min() > 0) - 1
    shown = behind.loc[behind.min(axis=1).sort_values(kind="stable").index[:_MOST_ALGORITHMS]]
    list_down(axes, shown.index)
    axes.imshow(np.sqrt(shown), cmap="Blues_r", aspect="auto", vmin=0, vmax=0.7)
    for (row, column), share in np.ndenumerate(shown.to_numpy()):
        text = "best" if share == 0 else f"+{min(share, 9.99):.0%}" if share > 0 else ""
        colour = "white" if share < 0.08 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(personas)), list(map(str, personas["persona"])))
    axes.set_xlabel("Persona")


def _divided(box: Box, shares: np.ndarray) -> Iterator[Box]:
    """Halve the shares as evenly as can be, and cut the box across its longer side."""
    if len(shares) == 1:
        yield box
        return
    reached = shares.cumsum()[:-1] / shares.sum()
    count, (left, top, width, height) = np.abs(reached - 0.5).argmin() + 1, box
    first = reached[count - 1]
    if 1.3 * width > height:
        one, other = (
            (left, top, width * first, height),
            (left + width * first, top, width * (1 - first), height),
        )
    else:
        one, other = (
            (left, top, width, height * first),
            (left, top + height * first, width, height * (1 - first)),
        )
    yield from _divided(one, shares[:count])
    yield from _divided(other, shares[count:])
