"""Work out a label's classes, and which of the user's columns give their probabilities."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.errors import InputError
from personas.ingest import cells, names
from personas.ingest.from_pandas import to_arrow
from personas.ingest.levels import as_learnt
from personas.ingest.schema import plain

MOST_CLASSES = 200


def holds_classes(values: pa.Array, kind: str) -> bool:
    """Tell whether a label read as `kind` is text or booleans."""
    if kind == "category" or pa.types.is_boolean(values.type):
        return True
    return set(cells.to_text(values).drop_null().unique().to_pylist()) == {"true", "false"}


def markers_among(classes: Sequence[str]) -> tuple[str, ...]:
    """Return the classes that would count as empty in another column."""
    tidy = cells.tidy(pa.array(classes, pa.string()), cells.EMPTY_MARKERS[1:]).to_pylist()
    return tuple(name for name in tidy if name in cells.EMPTY_MARKERS)


def markers_that_are_classes(label: pa.Array, words: Sequence[str]) -> tuple[str, ...]:
    """Return the `words` that any category would keep, and `None` as in none, mild and severe.

    Beside numbers or truth values, `None` is how Python writes an empty cell.
    """
    others = cells.to_text(label).drop_null().unique()
    named = set(others.filter(cells.to_numbers(others).is_null()).to_pylist()) - {"yes", "no"}
    kept = tuple(word for word in words if word != "none")
    return (*kept, "none") if named or len(others) < 2 else kept


def in_order(found: Sequence[str]) -> list[str]:
    """Sort numbers by their value, and words by the alphabet."""
    numbers = cells.to_numbers(pa.array(found, pa.string())).fill_null(np.inf).to_pylist()
    return [name for _, name in sorted(zip(numbers, found, strict=True))]


def positions_among(values: Any, classes: Sequence[str]) -> np.ndarray:
    """Return each value's class however it is spelt, or -1."""
    given = plain(to_arrow(pd.DataFrame({"class": values}), {"class": "class"})["class"])
    words = cells.EMPTY_MARKERS[1:]  # whatever a class is called, it is one here
    known = cells.to_text(pa.array(classes, pa.string()), words).to_pylist()
    text = as_learnt(cells.to_text(given, words), tuple(known))
    for spelt, meant in (("1", "true"), ("0", "false"), ("true", "1"), ("false", "0")):
        if meant in known and spelt not in known:
            text = pc.if_else(pc.equal(text, spelt), meant, text)
    return np.asarray(pc.index_in(text, pa.array(known, pa.string())).fill_null(-1), int)


def class_columns(
    given: dict[str, pd.Series], label: np.ndarray, classes: Sequence[str]
) -> dict[str, dict[str, int]]:
    """Return each model's columns, with each one's class, or -1 where a column names a class.

    `given` has a sample of each column, and `label` those rows' classes by position.
    """
    grouped: dict[str, dict[str, int]] = {}
    for name in given:
        if named := _named_for_a_class(name, classes):
            grouped.setdefault(named[0], {})[name] = named[1]
    # `model_1` and `model_0` may be one model or two. One model's probabilities add up to 1.
    models = {
        model: own
        for model, own in grouped.items()
        if sorted(own.values()) == list(range(len(classes)))
        and all(given[name].dtype.kind == "f" for name in own)
        and abs(sum(given[name] for name in own) - 1).median() < 0.02  # type: ignore[union-attr]
    }
    taken = {name for own in models.values() for name in own}
    return models | {
        name: {name: _meaning(name, values, label, classes)}
        for name, values in given.items()
        if name not in taken
    }


def _named_for_a_class(column: str, classes: Sequence[str]) -> tuple[str, int] | None:
    """Find the model and the class in a name such as `forest_cat`. The longest class wins."""
    tidy = names.normalise(column)
    for position in np.argsort([-len(each) for each in classes], kind="stable"):
        if found := re.fullmatch(
            rf"(.+?)[\W_]{re.escape(names.normalise(classes[position]))}", tidy
        ):
            return found[1], int(position)
    return None


def _meaning(name: str, values: pd.Series, label: np.ndarray, classes: Sequence[str]) -> int:
    filled = values.dropna()
    is_probability = values.dtype.kind == "f" and filled.between(0, 1).all()
    if is_probability and len(classes) == 2:  # of the class on whose rows it is higher
        return int(values[label == 0].mean() <= values[label == 1].mean())
    if (positions_among(filled, classes) >= 0).sum() >= len(filled) / 2:
        return -1
    wanted = (
        "probabilities from 0 to 1"
        if len(classes) == 2
        else f"be one of a column for each class, named as in MODEL_{classes[0]}, that add up to 1"
    )
    raise InputError(f"--predictions: {name!r} should hold classes, or {wanted}")
