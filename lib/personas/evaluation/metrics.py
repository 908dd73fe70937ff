"""Compare selectors on the same rows. Intervals allow for correlated errors within a block."""

import numpy as np
import pandas as pd

from personas.tasks.totals import Totals


def compare(totals: Totals) -> pd.DataFrame:
    """Return a table with one row for each selector."""
    losses, means = totals.losses, totals.means
    best, gap = means["single_best"], means["single_best"] - means["oracle"]
    table = pd.DataFrame({"loss": means})
    leads = [totals.lead(name, "single_best") for name in means.index]
    table[["reduction", "reduction_low", "reduction_high"]] = np.array(leads)
    table.insert(2, "gap_closed", (best - means) / gap if gap > 0 else 0.0)
    for ours in ("personas", "blend", "estimate"):
        if ours in means:
            table[name := f"versus_{ours}"] = means - means[ours]
            _add_bounds(table, name, losses.sub(losses[ours], axis=0).apply(totals.doubt))
    return table.rename_axis("selector")


def earnings(totals: Totals) -> pd.DataFrame:
    """Return each selector's mean `payoff`, given totals of that in place of the loss."""
    table = pd.DataFrame({"payoff": totals.losses.sum(min_count=1) / totals.sizes.sum()})
    _add_bounds(table, "payoff", totals.losses.apply(totals.doubt))
    return table


def _add_bounds(table: pd.DataFrame, name: str, doubt: pd.Series) -> None:
    table[f"{name}_low"], table[f"{name}_high"] = table[name] - doubt, table[name] + doubt
