"""Divide rows by one of the user's own columns: into its values, or into bands of them."""

from itertools import pairwise

import numpy as np
import pandas as pd

from personas.ingest.cells import SECONDS_A_DAY
from personas.ingest.levels import FEWEST_SHARING
from personas.ingest.schema import Column

EMPTY, OTHERS = "(empty)", "(other values)"

_BANDS = 5
_FEW_NUMBERS = 12  # so many are levels of their own, as months or grades are
_MOST_LEVELS = 100
_SECONDS_IN = {
    "Y": 366 * SECONDS_A_DAY,
    "M": 31 * SECONDS_A_DAY,
    "D": SECONDS_A_DAY,
    "h": 3_600,
    "m": 60,
}


def levels_of(column: Column, written: pd.Series, parsed: pd.Series) -> pd.Series:
    """Return each row's level, as categories in the order in which to show them."""
    is_banded = column.kind != "category" and parsed.nunique() > _FEW_NUMBERS
    named, order = (_bands if is_banded else _values)(column, written.str.strip(), parsed)
    named = named.fillna(OTHERS).where(parsed.notna(), EMPTY)
    return _without_small_levels(named, [*order, OTHERS, EMPTY])


def _without_small_levels(named: pd.Series, order: list[str]) -> pd.Series:
    """Merge the levels of under five rows. If they are still too few, they join the next smallest.

    Leaving them out would not do, since their figures would follow from the totals.
    """
    counts = named.value_counts().sort_index().sort_values(kind="stable")
    merged = {OTHERS, *counts.index[counts < FEWEST_SHARING]}
    renamed: dict[str, str | None] = dict.fromkeys(merged, OTHERS)
    if 0 < named.isin(merged).sum() < FEWEST_SHARING:
        host = next((level for level in counts.index if level not in merged), None)
        renamed = dict.fromkeys([*merged, str(host)], host and f"{host}, or another value")
        order = [level for level in order if level not in merged]
    levels = dict.fromkeys(renamed.get(level, level) for level in order)
    named = named.map(lambda level: renamed.get(level, level))
    return named.astype(pd.CategoricalDtype([level for level in levels if level is not None]))


def _values(column: Column, written: pd.Series, parsed: pd.Series) -> tuple[pd.Series, list[str]]:
    """Return each row's value as its segment, and the segments' names in order.

    A value that few rows share could single a person out, so it is not named.
    """
    counts = parsed.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    kept = counts.index[counts >= FEWEST_SHARING][:_MOST_LEVELS].sort_values()
    is_kept = parsed.isin(kept)
    spellings = written[is_kept].groupby(parsed[is_kept]).agg(lambda own: own.mode().iloc[0])
    if column.kind == "number":
        spellings = spellings.astype(str).str.removesuffix(".0")
    return parsed.map(spellings).astype(object), spellings.tolist()


def _bands(column: Column, written: pd.Series, parsed: pd.Series) -> tuple[pd.Series, list[str]]:
    """Return each row's band of values, and the bands' names in order.

    Each band starts above a quantile, so that a value which most rows have gets its own.
    """
    values = parsed.dropna().to_numpy()
    distinct = np.unique(values)
    quantiles = np.quantile(values, np.arange(1, _BANDS) / _BANDS, method="lower")
    cuts = np.unique(
        distinct[distinct.searchsorted(quantiles, "right").clip(max=len(distinct) - 1)]
    )
    # The cuts are rounded first, so that the bands are just what their names say.
    finest = np.diff(np.r_[distinct[0], cuts]).clip(max=np.finfo(float).max).min()
    if column.kind == "date" or column.is_time_of_day:
        cuts, names = _round_times(column, cuts, finest)
        below, above = "before", "and later"
    else:
        cuts = np.unique(cuts.round(1 - int(np.floor(np.log10(finest)))))
        names = [f"{cut:,.12g}" if abs(cut) >= 10_000 else f"{cut:.12g}" for cut in cuts + 0]
        below, above = "under", "and over"
    between = (f"{low} to {below} {high}" for low, high in pairwise(names))
    order = [f"{below} {names[0]}", *between, f"{names[-1]} {above}"]
    band = cuts.searchsorted(parsed.to_numpy(), "right")
    return pd.Series(np.array(order, object)[band], parsed.index), order


def _round_times(column: Column, cuts: np.ndarray, finest: float) -> tuple[np.ndarray, list[str]]:
    """Move each cut back to the start of its year, month, day, hour or minute, and name it.

    As it is, a cut is one row's own value, such as a date of birth.
    """
    seconds = SECONDS_A_DAY if column.kind == "date" else 1
    unit = next((unit for unit, length in _SECONDS_IN.items() if length <= finest * seconds), "s")
    times = np.unique(np.rint(cuts * seconds).astype("datetime64[s]").astype(f"datetime64[{unit}]"))
    exact = times.astype("datetime64[s]")
    shown = exact.astype("datetime64[m]") if unit == "h" else times
    names = [str(time).replace("T", " ") for time in shown]
    names = names if column.kind == "date" else [name.partition(" ")[2] for name in names]
    return exact.astype(np.int64) / seconds, names
