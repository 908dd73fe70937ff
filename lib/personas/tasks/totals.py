"""Sum selectors' losses by block, which is all that a comparison beyond the noise needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from personas.tasks.examples import Examples
from personas.tasks.significance import can_tell, doubt

_ROUNDING = 1e-9


class Lead(NamedTuple):
    """Hold how far one loss is below another, as a share of that, and the bounds of this share."""

    share: float
    low: float
    high: float


def sums_by_block(losses: Mapping[str, np.ndarray], rows: Examples) -> pd.DataFrame:
    """Return `weight` and `loss` by `selector` and `block`, given each selector's loss by row."""
    parts = (
        pd.DataFrame({"block": rows.block, "weight": rows.weight, "loss": each * rows.weight})
        .groupby("block", as_index=False)
        .sum()
        .assign(selector=name)
        for name, each in losses.items()
    )
    return pd.concat(parts, ignore_index=True)


@dataclass(frozen=True)
class Totals:
    """Hold sums by block, with a column for each selector."""

    losses: pd.DataFrame
    sizes: np.ndarray

    @classmethod
    def of_rows(cls, losses: Mapping[str, np.ndarray], rows: Examples) -> "Totals":
        return cls.of(sums_by_block(losses, rows))

    @classmethod
    def of(cls, sums: pd.DataFrame) -> "Totals":
        """Build the totals from `sums`, which has `weight` and `loss` by `selector` and `block`."""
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

    def doubt(self, sums: pd.Series) -> float:
        """Return how far the mean of these sums by block may be off, on either side."""
        return doubt(sums.to_numpy(), self.sizes)

    def lead(self, one: str, other: str) -> Lead:
        """Return the share by which one selector's loss is below the other's, with 95% bounds.

        The bounds are Fieller's. They exclude 0 exactly when the paired difference of the two
        losses does, so a ratio and a difference can never tell different stories.
        """
        theirs, gains = self.losses[other], self.losses[other] - self.losses[one]
        base, gain = (float(each.sum() / self.sizes.sum()) for each in (theirs, gains))
        base, margin = base or 1, self.doubt(gains)
        if not (firmness := base**2 - self.doubt(theirs) ** 2) > 0:  # the divisor might be 0
            return Lead(gain / base, (gain - margin) / base, (gain + margin) / base)
        shared = (self.doubt(gains + theirs) ** 2 - self.doubt(gains - theirs) ** 2) / 4
        middle = (gain * base - shared) / firmness
        half_width = np.sqrt(max(middle**2 - (gain**2 - margin**2) / firmness, 0))
        return Lead(gain / base, middle - half_width, middle + half_width)

    def beats(self, one: str, other: str) -> bool:
        """Tell whether one selector is ahead of the other beyond the noise."""
        return self.lead(one, other).low > _ROUNDING
