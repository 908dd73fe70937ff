"""Check the tables, labels and weights that an estimator is given."""

from typing import Any

import numpy as np
import pandas as pd

from personas.errors import InputError
from personas.ingest import cells
from personas.ingest.from_pandas import to_arrow
from personas.ingest.schema import plain


def as_frame(table: Any, name: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{name} must be a pandas DataFrame, so that rows and columns have labels")
    return table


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
