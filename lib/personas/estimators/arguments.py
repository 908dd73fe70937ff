"""Check the tables, labels and weights that an estimator is given."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from personas.errors import InputError
from personas.features.duplicates import plain_encoding
from personas.features.frame_columns import FrameColumns
from personas.features.label_screening import screen
from personas.ingest import cells
from personas.ingest.from_pandas import as_pandas, to_arrow
from personas.ingest.schema import plain
from personas.tasks.losses import aims_at_mean
from personas.tasks.task import Task


def as_frame(table: Any, name: str) -> pd.DataFrame:
    if not isinstance(frame := as_pandas(table), pd.DataFrame):
        raise InputError(f"{name} must be a DataFrame, so that its columns have names")
    return frame


def with_columns(frame: pd.DataFrame, columns: list[Any]) -> pd.DataFrame:
    """Return these columns in this order. `2021` and `"2021"` are one name."""
    given = frame.set_axis(list(map(str, frame.columns)), axis=1)
    if missing := [name for name in columns if str(name) not in given.columns]:
        raise InputError(f"X lacks the columns {missing}, which it had in fit")
    if (chosen := given[list(map(str, columns))]).shape[1] > len(columns):
        raise InputError("X has several columns of one name; keep one")
    return chosen.set_axis(columns, axis=1)


def screened(
    X: Any, label: np.ndarray, weight: np.ndarray | None, task: Task
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Leave out the rows whose label is a code for a missing one or looks mistyped, and say so."""

    @cache
    def features() -> np.ndarray:
        columns = FrameColumns.of(pd.DataFrame(X))
        return plain_encoding(columns.parsed, list(columns.schema.columns)).transform(
            columns.parsed
        )

    found = screen(label, len(label), aims_at_mean(task.loss), features)
    if (kept := found.keeps(label)).all():
        return X, label, weight
    for warning in found.warnings(label, X.index if isinstance(X, pd.DataFrame) else range(len(X))):
        warnings.warn(warning, stacklevel=3)
    return _safe_indexing(X, kept), label[kept], None if weight is None else weight[kept]


def aligned(table: Any, index: pd.Index, name: str) -> Any:
    if table.index.equals(index):
        return table
    if not (table.index.is_unique and index.is_unique):
        raise InputError(f"{name} has another index than the features, and labels repeat in them")
    if len(odd := index.symmetric_difference(table.index, sort=False)):
        raise InputError(
            f"{name} and the features must have the same row labels, and {len(odd):,} are in "
            f"only one, such as {odd[0]!r}"
        )
    return table.reindex(index)


def as_numbers(label: np.ndarray) -> np.ndarray:
    given = plain(to_arrow(pd.DataFrame({"y": label}), {"y": "y"})["y"])
    if not (cells.is_text(given) or cells.is_numeric(given.type)):
        raise InputError(f"y must hold numbers, and holds values of type {given.type}")
    numbers = cells.to_numbers(given).to_numpy(zero_copy_only=False)
    if not np.isfinite(numbers).all():
        example = given.filter(~np.isfinite(numbers))[0].as_py()
        raise InputError(
            f"y must hold numbers, and holds {example!r}; for classes, use PersonaClassifier"
        )
    return np.array(numbers)


def as_weights(given: Any, X: Any) -> np.ndarray:
    if given is None:
        return np.ones(len(X))
    if isinstance(X, pd.DataFrame) and isinstance(given, pd.Series):
        given = aligned(given, X.index, "sample_weight")
    weight = np.asarray(given, float)
    if weight.shape != (len(X),) or not (np.isfinite(weight) & (weight >= 0)).all():
        raise InputError("sample_weight must hold a finite number of 0 or more for each row")
    if not weight.any():
        raise InputError("every sample_weight is zero, so there is no row to learn from")
    return weight
