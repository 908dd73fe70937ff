"""Say how a level acts on a label: as a shift, as a factor, or on the odds of each class.

A level is an array of the shape (rows, 1), or (rows, classes) for classes. Zero changes nothing.
"""

from dataclasses import dataclass

import numpy as np

from personas.pool.labelled import PoolRows
from personas.tasks.losses import NumberLoss
from personas.tasks.task import Regression, Task

_FARTHEST = 4.0  # of a level that is a logarithm, so that a period of zeros stays finite
_SCALING_STEPS = 5


@dataclass(frozen=True)
class Shift:
    """Add the level to the label."""

    loss: NumberLoss

    def removed(self, rows: PoolRows, level: np.ndarray) -> PoolRows:
        """Return the rows as they would be at a level of zero."""
        return rows.labelled(rows.label - level[:, 0])

    def applied(self, predicted: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Move predictions from a level of zero to this one."""
        return np.asarray(predicted + level[:, 0])

    def measured(self, rows: PoolRows, predicted: np.ndarray) -> np.ndarray:
        """Return the one level at which the predictions suit these rows best."""
        return self.loss.best_estimate((rows.label - predicted)[None], rows.shares[None])


@dataclass(frozen=True)
class Factor:
    """Multiply the label by `exp(level)`, as suits prices, counts and durations."""

    loss: NumberLoss

    def removed(self, rows: PoolRows, level: np.ndarray) -> PoolRows:
        return rows.labelled(rows.label * np.exp(-level[:, 0]))

    def applied(self, predicted: np.ndarray, level: np.ndarray) -> np.ndarray:
        return np.asarray(predicted * np.exp(level[:, 0]))

    def measured(self, rows: PoolRows, predicted: np.ndarray) -> np.ndarray:
        predicted = predicted.clip(1e-6 * np.abs(predicted).max() or 1)
        weight = rows.shares * predicted
        factor = self.loss.best_estimate(
            (rows.label / predicted)[None], weight[None] / weight.sum()
        )
        return np.asarray(np.log(factor.clip(np.exp(-_FARTHEST), np.exp(_FARTHEST))))


@dataclass(frozen=True)
class Odds:
    """Add the level to each class's log-odds. Weighing the rows takes it out again."""

    def removed(self, rows: PoolRows, level: np.ndarray) -> PoolRows:
        own = level[np.arange(len(rows)), rows.label.astype(int)]
        return rows.weighed_by(np.exp(-own))

    def applied(self, predicted: np.ndarray, level: np.ndarray) -> np.ndarray:
        moved = predicted * np.exp(level)
        return np.asarray(moved / moved.sum(axis=1, keepdims=True))

    def measured(self, rows: PoolRows, predicted: np.ndarray) -> np.ndarray:
        level, weight = np.zeros((1, predicted.shape[1])), rows.shares * len(rows)
        seen = np.bincount(rows.label.astype(int), weight, predicted.shape[1])
        for _ in range(_SCALING_STEPS):  # one more row on each side keeps a rare class steady
            level += np.log((seen + 1) / (weight @ self.applied(predicted, level) + 1))
        return np.asarray(level[0].clip(-_FARTHEST, _FARTHEST))


Link = Shift | Factor | Odds


def link_for(task: Task, label: np.ndarray) -> Link:
    """Return the link that suits these labels."""
    if not isinstance(task, Regression):
        return Odds()
    return Factor(task.loss.central) if label.min() >= 0 else Shift(task.loss.central)
