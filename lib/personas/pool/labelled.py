"""Hold the rows that the pool learns from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from personas.features.blocks import Blocks
from personas.features.rows import ByRow
from personas.tasks.examples import Examples, without_outliers
from personas.tasks.task import Regression, Task


@dataclass(frozen=True)
class PoolRows(ByRow):
    features: np.ndarray
    label: np.ndarray
    fold: np.ndarray
    blocks: Blocks
    seed: int
    weight: np.ndarray | None = None
    period: np.ndarray | None = None  # with --time

    @property
    def shares(self) -> np.ndarray:
        """Return the weights, adding up to 1."""
        weight = np.ones(len(self)) if self.weight is None else self.weight
        return np.asarray(weight / weight.sum())

    @property
    def relative_weight(self) -> np.ndarray | None:
        """Return the weights with a mean of 1, if there are any."""
        return None if self.weight is None else self.shares * len(self)

    def labelled(self, label: np.ndarray) -> "PoolRows":
        return replace(self, label=label)

    def weighed_by(self, factor: np.ndarray) -> "PoolRows":
        return replace(self, weight=factor if self.weight is None else self.weight * factor)

    def seeded(self, seed: int) -> "PoolRows":
        return replace(self, seed=seed)

    def joined(self, later: Self) -> Self:
        """Put other rows after these. Their periods are dropped."""
        return replace(super().joined(later), period=None)

    def only(self, positions: list[int] | None) -> "PoolRows":
        """Keep just these features, or with None all of them."""
        if positions is None:
            return self
        features = self.features[:, positions]
        return replace(self, features=features, blocks=self.blocks.only(positions))

    def trials(self, folds: int, enough: float = np.inf) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return which rows to fit on and which to judge on, until `enough` of them have judged.

        In time, only earlier rows are fitted on, and every span judges, since they differ.
        """
        if self.period is not None:
            periods, position = np.unique(self.period, return_inverse=True)
            part = position * folds // len(periods)
            return [(part < at, part == at) for at in np.unique(part)[1:]]
        needed = (k for k in np.unique(self.fold) if (self.fold < k).sum() < enough)
        return [(self.fold != k, self.fold == k) for k in needed]

    def scored(self, predictions: np.ndarray, task: Task) -> Examples:
        """Set the pool's predictions beside the rows, and leave out those that none answers."""
        if isinstance(task, Regression):
            predictions = without_outliers(predictions, (self.label.min(), self.label.max()))
        block = np.zeros(len(self), int) if self.period is None else self.period
        parts = {"fold": self.fold, "block": block, "weight": self.shares}
        rows = task.examples(self.features, predictions, self.label, **parts)
        return rows[np.flatnonzero(rows.answered.any(axis=1))]
