"""Define a selector's answer: it picks an algorithm for each row, or predicts for itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from personas.tasks.examples import Examples
from personas.tasks.task import Task


@dataclass(frozen=True)
class Pick:
    algorithm: np.ndarray  # (rows,), as positions in the pool

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([each.algorithm for each in parts]))

    def predicted(self, rows: Examples) -> np.ndarray:
        return np.asarray(rows.predictions[np.arange(len(rows)), self.algorithm])

    def losses(self, rows: Examples, task: Task) -> np.ndarray:
        return np.asarray(rows.errors[np.arange(len(rows)), self.algorithm])


@dataclass(frozen=True)
class AdjustedPick(Pick):
    """Hold a pick whose predictions were then calibrated, or kept within the label's limits."""

    values: np.ndarray

    def predicted(self, rows: Examples) -> np.ndarray:
        return self.values

    def losses(self, rows: Examples, task: Task) -> np.ndarray:
        return task.loss(rows.label, self.values)


@dataclass(frozen=True)
class Prediction:
    values: np.ndarray  # (rows,), or (rows, classes) for probabilities

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([each.values for each in parts]))

    def predicted(self, rows: Examples) -> np.ndarray:
        return self.values

    def losses(self, rows: Examples, task: Task) -> np.ndarray:
        return task.loss(rows.label, self.values)

    def on(self, rows: Examples) -> Self:
        return self


@dataclass(frozen=True)
class Ranking:
    """Hold each row's order of the algorithms.

    A ranking becomes a pick on scored rows, where some algorithms may be silent.
    """

    algorithms: np.ndarray  # (rows, algorithms), as positions with the best first

    def on(self, rows: Examples) -> Pick:
        return Pick(rows.first_answering(self.algorithms))


Answer = Pick | Prediction
