"""Sum a run up in a few lines of HTML, for a notebook to show."""

from collections.abc import Mapping

import pandas as pd

from personas.report.templates import template

_SELECTORS = ("estimate", "personas", "single_best", "tuned_boosting", "error_forest", "constant")
TABLES = {
    "metrics": ("selector", "loss", "reduction", "accuracy", "auc", "payoff", "coverage"),
    "importance": ("column", "importance", "low", "high"),
    "personas": ("description", "share", "label_mean", "loss"),
}
_ROWS = 8


def render(root: str, version: str, verdict: str, tables: Mapping[str, pd.DataFrame]) -> str:
    """Return a run's summary for a notebook. `tables` has any of the `TABLES`."""
    shown = {}
    for name, table in tables.items():
        rows = table[table["selector"].isin(_SELECTORS)] if name == "metrics" else table
        shown[name] = rows.filter(TABLES[name])[:_ROWS].dropna(axis=1, how="all")
    return template("notebook.html").render(root=root, model=version, verdict=verdict, tables=shown)
