"""Take an estimator's exposure out of `X`, and put it back into the answers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from personas.errors import InputError
from personas.features.exposure import TOTALS, usable


def without_exposure(X: Any, exposure: Any) -> tuple[Any, np.ndarray]:
    """Return `X` without that column, and the column."""
    if exposure is None:
        return X, np.ones(len(X))
    if not isinstance(X, pd.DataFrame) or exposure not in X.columns:
        raise InputError(f"exposure is {exposure!r}, so X must be a DataFrame with that column")
    amount = pd.to_numeric(X[exposure], errors="coerce").to_numpy(float, na_value=np.nan)
    return X.drop(columns=exposure), usable(amount)


def as_rates(
    X: Any, total: np.ndarray, weight: np.ndarray | None, exposure: Any
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Return the rows that have some exposure, with their rates and weights."""
    if exposure is None:
        return X, total, weight
    X, amount = without_exposure(X, exposure)
    if np.isnan(amount).any() or not amount.any():
        raise InputError(f"the exposure {exposure!r} must hold a number of 0 or more for each row")
    kept, weight = amount > 0, amount * (1 if weight is None else weight)
    return _safe_indexing(X, kept), total[kept] / amount[kept], weight[kept] / weight[kept].mean()


def as_totals(rates: pd.DataFrame, amount: np.ndarray) -> pd.DataFrame:
    """Multiply a selection's numbers by each row's exposure."""
    totals = rates.assign(**rates[list(TOTALS)].mul(amount, axis=0))
    if "quantiles" in rates:
        rows = zip(rates["quantiles"], amount, strict=True)
        totals["quantiles"] = [{at: by * rate for at, rate in own.items()} for own, by in rows]
    if "reasons" in rates:
        rows = zip(rates["reasons"], amount, strict=True)
        totals["reasons"] = [[e | {"effect": by * e["effect"]} for e in own] for own, by in rows]
    return totals
