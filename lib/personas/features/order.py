"""Mark the columns with which the estimate must rise or fall, and test that a model does."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from personas.errors import SettingsError
from personas.features.encoding import Encoding
from personas.ingest import names

SWEPT_ROWS, SWEPT_LEVELS = 200, np.linspace(0, 1, 21)  # the levels are quantiles of the column
_ROUNDING = 1e-9


def directions(
    increasing: Sequence[str],
    decreasing: Sequence[str],
    columns: list[str],
    classes: Sequence[str] = (),
    positive: int | None = None,
) -> dict[str, int]:
    """Return 1 for each column with which a number, or the second of two classes, must rise.

    One with which it must fall has -1. The user names the directions of the `positive` class.
    """
    if len(classes) > 2:
        raise SettingsError(
            "--increasing and --decreasing need a number or two classes, "
            f"and the label has {len(classes)}"
        )
    rising = {names.require(name, columns, "--increasing") for name in increasing}
    falling = {names.require(name, columns, "--decreasing") for name in decreasing}
    if both := rising & falling:
        raise SettingsError(f"{min(both)!r} is in both --increasing and --decreasing; keep one")
    up = -1 if positive == 0 else 1
    return dict.fromkeys(rising, up) | dict.fromkeys(falling, -up)


def ordered(encoding: Encoding, asked: dict[str, int], time: str | None = None) -> Encoding:
    """Return the encoding with these directions. A date loses its calendar parts, which cycle."""
    features = []
    for each in encoding.features:
        column = each.column
        if column.name not in asked:
            features.append(each)
        elif column.kind == "category" or column.element is not None or each.part == "text":
            raise SettingsError(
                f"the column {column.name!r} has no order for --increasing or --decreasing to "
                "keep, since it is not one number or date; write its values as numbers"
            )
        elif column.name == time:
            raise SettingsError(f"the --time column {time!r} cannot be increasing or decreasing")
        elif each.part == "value":
            features.append(each.model_copy(update={"direction": asked[column.name]}))
    return encoding.model_copy(update={"features": tuple(features)})


def breaks_order(
    predict: Callable[[float], np.ndarray], values: Iterable[float], direction: int
) -> bool:
    """Tell whether any row's prediction goes the wrong way as a column rises through these."""
    swept = np.array([predict(each) for each in values])
    swept = swept[..., -1] if swept.ndim > 2 else swept
    steps = direction * np.diff(swept, axis=0)
    return bool((steps < -_ROUNDING * np.abs(swept[1:])).any())
