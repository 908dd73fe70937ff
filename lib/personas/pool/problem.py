"""Define what a built-in algorithm learns from, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from personas.tasks.losses import Loss

SECOND = "second setting"  # the parameter that holds a `SecondSetting`, as a dict


class Sample(NamedTuple):
    inputs: np.ndarray
    target: np.ndarray  # a standardised number, or a class counted from 0
    weight: np.ndarray | None  # with a mean of 1

    def only(self, rows: slice | np.ndarray) -> "Sample":
        weight = None if self.weight is None else self.weight[rows]
        return Sample(self.inputs[rows], self.target[rows], weight)


@dataclass(frozen=True)
class Problem:
    train: Sample
    held: Sample | None  # rows on which to stop early
    loss: Loss
    classes: int  # 0 for a number
    seed: int
    categories: dict[int, int] = field(default_factory=dict)  # by position, the number of levels
    effort: float = 1  # a multiple of the usual limit on rounds or steps
    directions: dict[int, int] = field(default_factory=dict)  # as in `Blocks`
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)  # likewise

    @property
    def rows(self) -> int:
        return len(self.train.target)

    def constraints(self, inputs: int) -> list[int]:
        """Return 1, -1 or 0 for each of so many inputs, as the libraries take the directions."""
        return [self.directions.get(at, 0) for at in range(inputs)]


class SecondSetting(NamedTuple):
    """Hold what held rows showed of a member's second setting."""

    share: float  # of the member's answer
    length: int


class Learnt(NamedTuple):
    model: Any  # it has `predict` or `predict_proba`, and is stored without a pickle
    length: int | None = None  # the rounds or steps at which it stopped early
    second: SecondSetting | None = None


class Learner(Protocol):
    @property
    def length_parameter(self) -> str | None:
        """Name the parameter that fixes how long it trains. Without that, it stops early."""

    def check(self, parameters: dict[str, Any]) -> None:
        """Raise a `TypeError` or a `ValueError` for a parameter that it does not have."""

    def learn(self, parameters: dict[str, Any], problem: Problem) -> Learnt: ...
