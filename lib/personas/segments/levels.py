"""Divide rows by one of the user's own columns: into its values, or into bands of them."""

from itertools import pairwise

import numpy as np
import pandas as pd

from personas.ingest.levels import FEWEST_SHARING
from personas.ingest.schema import Column

EMPTY, OTHERS = "(empty)", "(other values)"

_BANDS = 5
_FEW_NUMBERS = 12  # so many are levels of their own, as months or grades are
_MOST_LEVELS = 100


def levels_of(column: Column, written: pd.Series, parsed: pd.Series) -> pd.Series:
    """Return each row's level, as categories in the order in which to show them."""
    is_banded = column.kind != "category" and parsed.nunique() > _FEW_NUMBERS
    named, order = (_bands if is_banded else _values)(column, written.str.strip(), parsed)
    named = named.fillna(OTHERS).where(parsed.notna(), EMPTY)
    return named.astype(pd.CategoricalDtype(list(dict.fromkeys([*order, OTHERS, EMPTY]))))


def _values(column: Column, written: pd.Series, parsed: pd.Series) -> tuple[pd.Series, list[str]]:
    """A value that few rows share could single a person out, so it is not named."""
    counts = parsed.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    kept = counts.index[counts >= FEWEST_SHARING][:_MOST_LEVELS].sort_values()
    is_kept = parsed.isin(kept)
    spellings = written[is_kept].groupby(parsed[is_kept]).agg(lambda own: own.mode().iloc[0])
    if column.kind == "number":
        spellings = spellings.astype(str).str.removesuffix(".0")
    return parsed.map(spellings).astype(object), spellings.tolist()


def _bands(column: Column, written: pd.Series, parsed: pd.Series) -> tuple[pd.Series, list[str]]:
    """Each band starts above a quantile, so that a value which most rows have gets its own."""
    values = parsed.dropna().to_numpy()
    distinct = np.unique(values)
    quantiles = np.quantile(values, np.arange(1, _BANDS) / _BANDS, method="lower")
    cuts = np.unique(
        distinct[distinct.searchsorted(quantiles, "right").clip(max=len(distinct) - 1)]
    )
    if column.kind == "date" or column.is_time_of_day:
        names = [written[parsed == cut].min() for cut in cuts]
        below, above = "before", "and later"
    else:
        # Rounded first, so that the bands are just what their names say.
        finest = np.diff(np.r_[distinct[0], cuts]).clip(max=np.finfo(float).max).min()
        cuts = np.unique(cuts.round(1 - int(np.floor(np.log10(finest)))))
        names = [f"{cut:,.12g}" if abs(cut) >= 10_000 else f"{cut:.12g}" for cut in cuts + 0]
        below, above = "under", "and over"
    between = (f"{low} to {below} {high}" for low, high in pairwise(names))
    order = [f"{below} {names[0]}", *between, f"{names[-1]} {above}"]
    band = cuts.searchsorted(parsed.to_numpy(), "right")
    return pd.Series(np.array(order, object)[band], parsed.index), order
