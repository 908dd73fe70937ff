"""The kinds of table: one with a label to predict, and one of results to choose among."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from personas.tasks.losses import AbsoluteError, Loss

INTERVAL = ("blend", "lower", "upper")


@dataclass(frozen=True)
class Task(ABC):
    loss: Loss = field(default_factory=AbsoluteError)

    has_predictions: ClassVar[bool]  # the algorithms answer for new rows too
    formula: ClassVar[str]  # of the performance vector, unless a setting names one
    words: ClassVar[tuple[str, str]]  # for an error and for an algorithm

    @property
    @abstractmethod
    def heading(self) -> str:
        """Of the mean error."""

    @abstractmethod
    def errors(self, answers: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Each algorithm's, also where its answer is NaN."""

    def columns(self, blends: bool) -> dict[str, str]:
        """Of a selection, with their types in Spark."""
        return {
            "algorithm": "string",
            "prediction": "double",
            **dict.fromkeys(INTERVAL if blends else (), "double"),
            **({} if self.has_predictions else {"ranking": "array<string>"}),
            "persona": "int",
            "remoteness": "double",
            "unusual": "boolean",
        }

    def calibrate(self, scores: np.ndarray, coverage: float) -> float:
        """Split conformal: the score that a new row stays under with probability `coverage`."""
        rank = min(int(np.ceil((len(scores) + 1) * coverage)), len(scores))
        return float(np.sort(scores)[rank - 1])


class Regression(Task):
    has_predictions, formula, words = True, "riip_mpre", ("error", "model")

    @property
    def heading(self) -> str:
        return self.loss.heading

    def errors(self, answers: np.ndarray, label: np.ndarray) -> np.ndarray:
        """A missing prediction is as bad as the row's worst."""
        errors = np.ma.masked_invalid(self.loss(label[:, None], answers))
        worst = errors.max(axis=1, keepdims=True).filled(0)
        return np.where(np.ma.getmaskarray(errors), worst, errors)


class PerformanceTable(Task):
    """The answers are costs or scores and the label is a row's best, so an error is a regret."""

    has_predictions, formula, words = False, "regret", ("regret", "algorithm")
    heading = "regret"

    def errors(self, answers: np.ndarray, label: np.ndarray) -> np.ndarray:
        """A missing run is as bad as the table's worst."""
        regrets = np.ma.masked_invalid(self.loss(label[:, None], answers))
        return np.asarray(regrets.filled(regrets.max() or 1.0))


TASKS: dict[str, type[Task]] = {"regression": Regression, "performance_table": PerformanceTable}
