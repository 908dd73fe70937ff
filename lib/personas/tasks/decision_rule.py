"""Choose a class from its probabilities, by what each decision earns or by a threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from personas.errors import SettingsError
from personas.features.classes import positions_among

Payoff = Mapping[Any, Mapping[Any, float]]  # by true class, and then by chosen class

_TIE = 1e-12  # of the largest payoff; decisions that earn alike go to the likelier class


@dataclass(frozen=True)
class DecisionRule:
    """Choose a class from its probabilities.

    A threshold decides if there is one, then a payoff, and else the likeliest class wins.
    """

    positive: int | None = None  # the position of the class that is looked for
    payoff: np.ndarray | None = None  # (true class, chosen class)
    threshold: float | None = None  # of the positive class's probability

    @classmethod
    def usual(cls, shares: np.ndarray) -> "DecisionRule":
        """Return the default rule.

        Of two classes with these shares, the rarer is the positive one.
        """
        return cls(int(shares[1] <= shares[0]) if len(shares) == 2 else None)

    def but(
        self,
        classes: Sequence[str],
        positive: Any = None,
        payoff: Payoff | None = None,
        threshold: float | None = None,
    ) -> "DecisionRule":
        """Return a copy with whatever is given. Classes go by name, however it is spelt."""
        if positive is None and not payoff and threshold is None:
            return self
        if not classes:
            raise SettingsError(
                "--positive, --threshold and select.payoff need a label of classes; "
                "if yours are written as numbers, train with --loss log"
            )
        changed = self
        if positive is not None:
            changed = replace(changed, positive=_position(positive, classes, "--positive"))
        if payoff:
            changed = replace(changed, payoff=_matrix(payoff, classes), threshold=None)
        if threshold is None:
            return changed
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise SettingsError(f"--threshold is {threshold!r}: give a probability from 0 to 1")
        if changed.positive is None:
            raise SettingsError("--threshold needs --positive here, to say which class it is for")
        return replace(changed, threshold=float(threshold))

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the position of each row's class."""
        merits = probabilities.copy()
        if self.threshold is not None:
            is_enough = probabilities[:, self.positive] >= self.threshold
            merits[:, self.positive] = np.where(is_enough, np.inf, -np.inf)
        elif self.payoff is not None:
            tie = _TIE * (np.abs(self.payoff).max() or 1)
            merits = probabilities @ self.payoff + tie * probabilities
        return np.asarray(merits.argmax(axis=1))

    def expected(self, probabilities: np.ndarray) -> np.ndarray:
        """Return what each row's decision is expected to earn."""
        assert self.payoff is not None
        return np.asarray((probabilities * self.payoff.T[self.choose(probabilities)]).sum(axis=1))

    def earned(self, probabilities: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Return what each row's decision earned, or NaN without a payoff."""
        if self.payoff is None:
            return np.full(len(label), np.nan)
        return np.asarray(self.payoff[label.astype(int), self.choose(probabilities)])


def _position(name: Any, classes: Sequence[str], asker: str) -> int:
    if (position := int(positions_among([str(name)], classes)[0])) < 0:
        known = ", ".join(map(repr, classes[:12])) + ", ..." * (len(classes) > 12)
        raise SettingsError(f"{asker} names {name!r}, which is not a class; they are {known}")
    return position


def _matrix(payoff: Payoff, classes: Sequence[str]) -> np.ndarray:
    """Return the payoff by true and chosen class. A decision that is not named earns 0."""
    if not (isinstance(payoff, Mapping) and all(isinstance(e, Mapping) for e in payoff.values())):
        raise SettingsError("select.payoff goes by true class and then by chosen class")
    matrix = np.full((len(classes), len(classes)), np.nan)
    for true, decisions in payoff.items():
        row = _position(true, classes, "select.payoff")
        for chosen, amount in decisions.items():
            column = _position(chosen, classes, "select.payoff")
            if not (isinstance(amount, Real) and np.isfinite(amount)):
                raise SettingsError(f"select.payoff has {amount!r} where it needs a number")
            if not np.isnan(matrix[row, column]):
                raise SettingsError(f"select.payoff names {chosen!r} for {true!r} twice")
            matrix[row, column] = amount
    return np.nan_to_num(matrix)
