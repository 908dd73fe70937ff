"""Define the kinds of table: a number or a class to predict, or results to choose among."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from personas.config import TIMEOUT_PENALTY
from personas.features.rows import by_algorithm, label_of, weight_of
from personas.ingest.packing import matrix
from personas.tasks.examples import Examples, SingleBest, has_answer, with_stand_ins
from personas.tasks.losses import AbsoluteError, LogLoss, Loss, NumberLoss, quantiles
from personas.tasks.splits import base_model_fold


def can_promise(rows: float, coverage: float) -> bool:
    """Tell whether so many calibration rows are enough for that coverage: nine for 90%."""
    return rows >= coverage * (rows + 1) - 1e-9


@dataclass(frozen=True)
class Task(ABC):
    loss: Loss = field(default_factory=AbsoluteError)

    has_predictions: ClassVar[bool] = True  # the algorithms answer for new rows too
    words: ClassVar[tuple[str, str]] = "error", "model"  # for an error and for an algorithm
    answer_type: ClassVar[pa.DataType] = pa.float64()  # of one algorithm's answer to a row

    @property
    def formula(self) -> str:
        """Name the formula of the performance vector, unless a setting names one."""
        return "regret"

    @property
    def heading(self) -> str:
        """Return the heading of the mean error."""
        return self.loss.heading

    def errors(self, answers: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Return each algorithm's errors. A missing prediction is as bad as the row's worst."""
        errors = np.ma.masked_invalid(self.loss(label[:, None], answers))
        worst = errors.max(axis=1, keepdims=True).filled(0)
        return np.where(np.ma.getmaskarray(errors), worst, errors)

    def examples(
        self, features: np.ndarray, answers: np.ndarray, label: np.ndarray, **parts: np.ndarray
    ) -> Examples:
        """Return rows with each algorithm's errors.

        `parts` has `fold` and `block`, and perhaps `errors` and `weight`.
        """
        # That a run will fail is not known beforehand, so no other algorithm can step in.
        answered = has_answer(answers, axes=2) | (not self.has_predictions)
        errors = parts.pop("errors") if "errors" in parts else self.errors(answers, label)
        weight = parts.pop("weight", np.ones(len(label)))
        known = with_stand_ins(answers)
        return Examples(
            features, known, label, errors=errors, weight=weight, answered=answered, **parts
        )

    def examples_in(self, batch: pa.Table) -> Examples:
        """Read a batch of the table `errors`. It need not have the features."""
        unit, block = batch["unit"].to_numpy(), batch["block"].to_numpy()
        has_features = "features" in batch.column_names
        return self.examples(
            matrix(batch["features"]) if has_features else np.zeros((len(batch), 1)),
            by_algorithm(batch["predictions"]),
            label_of(batch),
            errors=by_algorithm(batch["errors"]),
            fold=base_model_fold(unit, block),
            block=block,
            weight=weight_of(batch),
        )

    def single_best(self, rows: Examples) -> SingleBest:
        errors = rows.errors_in_use()
        return SingleBest(int(errors.argmin()), float(errors.min()) or 1.0)

    @abstractmethod
    def constant(self, rows: Examples) -> np.ndarray | None:
        """Return the best prediction that ignores the features, if there is such a thing."""

    @abstractmethod
    def residual(self, rows: Examples, expected: np.ndarray) -> np.ndarray:
        """Return what a neighbour replays, given what the base model `expected` of it."""

    def shortfall(self, rows: Examples, algorithm: int) -> np.ndarray:
        """Return how far each label lies above that prediction, or 0 where that means nothing."""
        return np.zeros(len(rows))

    def columns(self, blends: bool) -> dict[str, pa.DataType]:
        """Return a selection's columns, with their types."""
        return {
            "algorithm": pa.string(),
            **self._answer_columns(blends),
            "expected_loss": pa.float64(),
            "persona": pa.int32(),
            "remoteness": pa.float64(),
            "unusual": pa.bool_(),
        }

    @abstractmethod
    def _answer_columns(self, blends: bool) -> dict[str, pa.DataType]: ...

    def shown(self, values: np.ndarray) -> np.ndarray:
        """Return predictions as a user gets them."""
        return values

    def in_full(self, values: np.ndarray) -> Any:
        """Return the same, with nothing left out."""
        return values

    def calibrate(self, scores: np.ndarray, weight: np.ndarray, coverage: float) -> float:
        """Return the score that a new row stays under with probability `coverage`.

        This is split conformal prediction. The largest of n scores covers only n / (n + 1). To
        cover more, it is raised as far as an exponential tail would need.
        """
        level = min(coverage * (1 + 1 / len(scores)), 1)
        found = float(quantiles(scores[None], weight[None] / weight.sum(), [level])[0, 0])
        if can_promise(len(scores), coverage):
            return found
        return float(found * -np.log1p(-coverage) / np.log1p(len(scores)))


@dataclass(frozen=True)
class Regression(Task):
    loss: NumberLoss = field(default_factory=AbsoluteError)

    @property
    def formula(self) -> str:
        return "riip_mpre" if self.loss.quantile == 0.5 else "regret"

    def single_best(self, rows: Examples) -> SingleBest:
        """Return the single best. Its scale is in the label's units, whatever the loss."""
        best = super().single_best(rows).best
        return SingleBest(best, float(rows.mean(np.abs(self.shortfall(rows, best)))) or 1.0)

    def constant(self, rows: Examples) -> np.ndarray:
        return self.loss.best_estimate(rows.label[None], rows.weight[None] / rows.weight.sum())

    def residual(self, rows: Examples, expected: np.ndarray) -> np.ndarray:
        return np.asarray(rows.residuals - expected)

    def shortfall(self, rows: Examples, algorithm: int) -> np.ndarray:
        return np.asarray(rows.label - rows.predictions[:, algorithm])

    def shown(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(values, self.loss.lowest))

    def _answer_columns(self, blends: bool) -> dict[str, pa.DataType]:
        interval = ("blend", "lower", "upper") if blends else ()
        numbers = dict.fromkeys(("prediction", *interval, "estimate"), pa.float64())
        return numbers | {"estimate_from": pa.string()}


@dataclass(frozen=True)
class Classification(Task):
    """Define the task of predicting a class.

    A label is a position in `classes`, and a prediction has a probability for each.
    """

    loss: Loss = field(default_factory=LogLoss)
    classes: tuple[str, ...] = ()

    answer_type = pa.map_(pa.string(), pa.float64())

    def constant(self, rows: Examples) -> np.ndarray:
        weight = rows.weight / rows.weight.mean()
        counts = np.bincount(rows.label.astype(int), weight, len(self.classes)) + 0.5
        return np.asarray(counts / counts.sum())[None]

    def residual(self, rows: Examples, expected: np.ndarray) -> np.ndarray:
        return rows.label[:, None]

    def shown(self, values: np.ndarray) -> np.ndarray:
        """Return the likeliest class."""
        names = np.array([*self.classes, None], object)
        return np.asarray(names[np.where(np.isnan(values[:, 0]), -1, values.argmax(axis=1))])

    def in_full(self, values: np.ndarray) -> list[dict[str, float] | None]:
        return [
            None if np.isnan(row[0]) else dict(zip(self.classes, row, strict=True))
            for row in values.tolist()
        ]

    def least_probability(
        self, estimate: np.ndarray, rows: Examples, coverage: float
    ) -> np.ndarray:
        """Return the least probability that puts each class in a set, to cover it that often.

        Each class is calibrated on its own rows (Vovk, 2012). One with too few to promise that
        coverage gets 0, and so is in every set.
        """
        least = np.zeros(len(self.classes))
        for position in range(len(least)):
            own = rows.label == position
            if can_promise(int(own.sum()), coverage):
                least[position] = -self.calibrate(
                    -estimate[own, position], rows.weight[own], coverage
                )
        return least

    def sets(self, values: np.ndarray, inside: np.ndarray) -> list[list[str]]:
        """Return the classes marked `inside`, likeliest first."""
        order = np.argsort(-values, axis=1, kind="stable")
        marked = zip(order, np.take_along_axis(inside, order, axis=1), strict=True)
        return [[self.classes[at] for at in row[own]] for row, own in marked]

    def _answer_columns(self, blends: bool) -> dict[str, pa.DataType]:
        named = ("prediction", *(["blend"] if blends else []), "estimate", "estimate_from")
        sets = {"probabilities": self.answer_type, "classes": pa.list_(pa.string())}
        return dict.fromkeys(named, pa.string()) | sets


@dataclass(frozen=True)
class PerformanceTable(Task):
    """Define the task of choosing an algorithm from known results.

    The answers are costs or scores and the label is a row's best, so an error is a regret.
    """

    cutoff: float | None = None  # of runtimes

    has_predictions, words, heading = False, ("regret", "algorithm"), "regret"

    def errors(self, answers: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Return each algorithm's regret.

        A missing run is a timeout, or without a cutoff as bad as the table's worst.
        """
        if self.cutoff:
            charged = np.where(answers < self.cutoff, answers, TIMEOUT_PENALTY * self.cutoff)
            return np.asarray(charged - charged.min(axis=1, keepdims=True))
        regrets = np.ma.masked_invalid(self.loss(label[:, None], answers))
        return np.asarray(regrets.filled(regrets.max() or 1.0))

    def constant(self, rows: Examples) -> None:
        return None

    def residual(self, rows: Examples, expected: np.ndarray) -> np.ndarray:
        return np.zeros((len(rows), 1))

    def _answer_columns(self, blends: bool) -> dict[str, pa.DataType]:
        return {
            "prediction": pa.float64(),
            "ranking": pa.list_(pa.string()),
            "estimate": pa.string(),
        }


TASKS: dict[str, type[Task]] = {
    "regression": Regression,
    "classification": Classification,
    "performance_table": PerformanceTable,
}

MOST_ALGORITHMS = 500  # of a performance table
# The columns that `select` may write for one.
OF_A_SELECTION = {
    *PerformanceTable().columns(blends=False),
    *("row_id", "expected_cost", "schedule", "propensity", "balance", "model", "batch"),
}
