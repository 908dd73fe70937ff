"""Sum selectors' losses by block, which is all that a comparison beyond the noise needs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from personas.tasks.examples import Examples
from personas.tasks.significance import CONFIDENCE, can_tell, doubt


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
