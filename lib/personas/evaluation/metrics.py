"""Compare selectors on the same rows. Intervals allow for rows of one block sharing their luck."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from personas.tasks.examples import Examples
from personas.tasks.significance import CONFIDENCE, can_tell, doubt


@dataclass(frozen=True)
class Totals:
    """Hold sums by block, with a column for each selector."""

    losses: pd.DataFrame
    sizes: np.ndarray

    @classmethod
    def of_rows(cls, losses: pd.DataFrame, rows: Examples) -> "Totals":
        """`losses` has a column for each selector."""
        sizes = pd.Series(rows.weight).groupby(rows.block).sum().to_numpy()
        return cls(losses.mul(rows.weight, axis=0).groupby(rows.block).sum(), sizes)

    @classmethod
    def of(cls, sums: pd.DataFrame) -> "Totals":
        """`sums` has `weight` and `loss` by `selector` and `block`."""
        losses, sizes = (
            sums.pivot(index="block", columns="selector", values=each)
            for each in ("loss", "weight")
        )
        return cls(losses[sums["selector"].unique()], sizes.iloc[:, 0].to_numpy())

    @property
    def means(self) -> pd.Series:
        return self.losses.sum() / self.sizes.sum()

    @property
    def can_tell(self) -> bool:
        return can_tell(self.sizes)

    def doubt(self, sums: pd.Series, confidence: float = CONFIDENCE) -> float:
        return doubt(sums.to_numpy(), self.sizes, confidence)

    def beats(self, one: str, other: str, confidence: float = CONFIDENCE) -> bool:
        """Tell whether one selector is ahead of the other beyond the noise."""
        gains = self.losses[other] - self.losses[one]
        return bool(
            gains.sum() / self.sizes.sum()
            > self.doubt(gains, confidence) + 1e-12 * self.means[other]
        )

    def reduction(self, one: str, other: str) -> float:
        means = self.means
        return float(1 - means[one] / means[other]) if means[other] > 0 else 0.0


def compare(totals: Totals) -> pd.DataFrame:
    """Return a table with one row for each selector."""
    losses, means = totals.losses, totals.means
    best, gap = means["single_best"], means["single_best"] - means["oracle"]
    table = pd.DataFrame({"loss": means})
    table["reduction"] = [totals.reduction(name, "single_best") for name in means.index]
    table["gap_closed"] = (best - means) / gap if gap > 0 else 0.0
    # A ratio's noise is that of what its denominator leaves unexplained.
    unexplained = losses - np.outer(losses["single_best"], 1 - table["reduction"])
    _add_bounds(table, "reduction", unexplained.apply(totals.doubt) / (best or 1))
    for ours in ("personas", "blend", "estimate"):
        if ours in means:
            table[name := f"versus_{ours}"] = means - means[ours]
            _add_bounds(table, name, losses.sub(losses[ours], axis=0).apply(totals.doubt))
    return table.rename_axis("selector")


def _add_bounds(table: pd.DataFrame, name: str, doubt: pd.Series) -> None:
    table[f"{name}_low"], table[f"{name}_high"] = table[name] - doubt, table[name] + doubt
