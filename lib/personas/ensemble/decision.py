"""Decide what `estimate` serves. Validation rows choose, and the model stores their choice."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from scipy.optimize import minimize_scalar

from personas.tasks.answers import Prediction, Ranking
from personas.tasks.decision_rule import DecisionRule
from personas.tasks.examples import Examples
from personas.tasks.losses import LogLoss
from personas.tasks.probabilities import sharpened
from personas.tasks.significance import corrected, is_real
from personas.tasks.totals import Totals

PLAIN = ("single_best", "constant")
PICKERS = ("raw_neighbours", "error_forest")  # the baselines that pick from the features alone
SERVED_BY_SETTING = {"single": "single_best", "pick": "personas", "blend": "blend"}


class Baseline(Protocol):
    @property
    def needs_predictions(self) -> bool: ...

    def answer(self, features: np.ndarray, predictions: Any) -> Ranking | Prediction: ...


@dataclass(frozen=True)
class Decision:
    serves: str = "personas"  # a selector of the metrics
    baseline: Baseline | None = None  # if that is what it serves
    constant: np.ndarray | None = None
    losses: dict[str, float] = field(default_factory=dict)  # of all that could have been served
    is_forced: bool = False
    power: float = 1  # that calibrates the probabilities
    least_probability: np.ndarray | float = 0  # of each class in the conformal set, or of all
    loss_factor: float = 1  # that calibrates the expected loss
    usual_loss: float | None = None  # on validation rows
    fills_empty_sets: bool = False  # with the likeliest class
    overruled: str | None = None  # what validation chose, if the test rows contradicted that
    given_rule: DecisionRule | None = None

    @property
    def rule(self) -> DecisionRule:
        """Return how a class is chosen. For classes, the `constant` holds their shares."""
        shares = np.empty(0) if self.constant is None else self.constant.ravel()
        return self.given_rule or DecisionRule.usual(shares)

    def in_set(self, probabilities: np.ndarray) -> np.ndarray:
        """Mark the classes in each row's set."""
        inside = probabilities >= self.least_probability
        if self.fills_empty_sets:
            inside[np.arange(len(inside)), probabilities.argmax(axis=1)] |= ~inside.any(axis=1)
        return np.asarray(inside)


def choose(losses: Mapping[str, np.ndarray], rows: Examples, confidence: float) -> str:
    """Return what to serve. A blend is served unless something beats it beyond the noise.

    A pick has no such credit, since it risks a row on one algorithm. Without a blend, each step
    away from the plain choice must gain beyond the noise.
    """
    means = {name: float(rows.mean(each)) for name, each in losses.items()}
    if "blend" in losses:
        strict = corrected(confidence, len(losses) - 1)
        ahead = (name for name in losses if is_real(losses["blend"] - losses[name], rows, strict))
        return min(ahead, key=means.__getitem__, default="blend")
    plain = chosen = min((name for name in PLAIN if name in means), key=means.__getitem__)
    pick = [name for name in means if name == "personas"]
    for group in (pick, [name for name in means if name not in (*PLAIN, "personas")]):
        best = min(group, key=means.__getitem__, default=chosen)
        gains = (losses[other] - losses[best] for other in {plain, chosen})
        if all(is_real(each, rows, corrected(confidence, len(group))) for each in gains):
            chosen = best
    # Once a baseline has shown that there is a gain, it cannot keep out what does better still.
    return plain if chosen == plain else min([chosen, *pick], key=means.__getitem__)


def contradicting(served: str, others: Iterable[str], test: Totals) -> str | None:
    """Return the best of the others that beat the served selector on test rows beyond the noise.

    The decision and the verdict both ask this, and the report prints the same interval.
    """
    ahead = [name for name in others if name in test.means and test.beats(name, served)]
    return min(ahead, key=test.means.__getitem__, default=None)


def best_power(probabilities: np.ndarray, rows: Examples) -> float:
    """Return the power that calibrates these rows' probabilities, or 1 if none clearly helps."""

    def losses(power: float) -> np.ndarray:
        return LogLoss()(rows.label, sharpened(probabilities, power))

    power = float(minimize_scalar(lambda each: rows.mean(losses(each)), bounds=(0.05, 3)).x)
    return power if is_real(losses(1) - losses(power), rows, 0.95) else 1
