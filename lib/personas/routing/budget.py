"""Trade quality against cost. One rate of exchange between the two turns a budget into picks.

Each row gets the algorithm with the lowest expected regret plus the rate times its expected cost.
No other picks have less expected regret at the same mean cost.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls
from sklearn.linear_model import PoissonRegressor

from personas.features.text import characters
from personas.neighbours.rules import NeighbourRule

_HALVINGS = 50
_PENALTY = 5  # strong, since picks seek out the costs that are guessed too low


@dataclass(frozen=True)
class Offers:
    """Hold what is expected of each algorithm on some rows."""

    regrets: np.ndarray
    costs: np.ndarray

    def charged(self, rate: float) -> np.ndarray:
        return self.regrets + rate * self.costs

    def ranking(self, rate: float) -> np.ndarray:
        return self.charged(rate).argsort(axis=1, kind="stable")

    def paid(self, picks: np.ndarray) -> np.ndarray:
        return np.asarray(self.costs[np.arange(len(picks)), picks])

    def without(self, excluded: tuple[int, ...]) -> "Offers":
        """Return the same, with no rate at which these would be picked."""
        regrets = np.where(np.isin(np.arange(self.costs.shape[1]), excluded), np.inf, self.regrets)
        return replace(self, regrets=regrets)

    @property
    def cheapest(self) -> np.ndarray:
        """Return the least that each row can cost."""
        return np.asarray(np.where(np.isfinite(self.regrets), self.costs, np.inf).min(axis=1))

    def rate_for(self, budget: float, spent: Callable[[float], float] | None = None) -> float:
        """Find the lowest rate that keeps the mean cost within the budget, or as near as can be.

        That cost is what the picks cost, unless something else is `spent` at each rate.
        """

        def is_within(rate: float) -> bool:
            cost = spent(rate) if spent else self.paid(self.charged(rate).argmin(axis=1)).mean()
            return bool(cost <= budget)

        if is_within(0):
            return 0
        span = np.ptp(self.regrets[np.isfinite(self.regrets)]) or 1
        unit, low, high = span / (self.costs.max() or 1), -25.0, 25.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (low, middle) if is_within(unit * np.exp(middle)) else (middle, high)
        return float(unit * np.exp(high))


@dataclass(frozen=True)
class Budgeting:
    """Predict each algorithm's cost on a new row.

    Part of it is in proportion to the texts' length, and so grows without end. Poisson regression
    gives the rest. It gets the mean right on cheap rows too, which is where a budget gets spent.
    """

    rule: NeighbourRule
    mean_costs: np.ndarray
    slopes: np.ndarray | None = None  # by feature and algorithm; none for fixed prices
    scales: np.ndarray | None = None
    usual: Offers | None = None  # on validation rows, for calls that come one row at a time
    lengths: tuple[int, ...] = ()  # the features that are a text's length
    a_character: np.ndarray | float = 0  # its cost, by algorithm
    thrifty_rows: int = 0  # a smaller batch gets no lower a rate than the usual rows would

    @classmethod
    def fit(
        cls,
        rule: NeighbourRule,
        features: np.ndarray,
        costs: np.ndarray,
        lengths: tuple[int, ...] = (),
    ) -> "Budgeting":
        """Fit the model of costs. `costs` is NaN where an algorithm was not run."""
        size, count = _characters(features, lengths), costs.shape[1]
        spread = features.std(axis=0).clip(1e-3)
        spread[list(lengths)] = np.inf  # or the rest might fall as the length rises
        standard = (features - features.mean(axis=0)) / spread
        slopes, scales, a_character = np.zeros((len(spread), count)), *np.zeros((2, count))
        for at in np.flatnonzero((known := np.isfinite(costs)).any(axis=0)):
            rows, own = known[:, at], costs[known[:, at], at]
            if size.any():  # a long row's cost varies more, so it counts less
                line = np.column_stack([np.ones(len(own)), size[rows], own])
                line /= (size[rows] + size.mean())[:, None]
                a_character[at] = nnls(line[:, :2], line[:, 2])[0][1]
            if (mean := (rest := own - a_character[at] * size[rows]).mean()) > 1e-9 * own.mean():
                model = PoissonRegressor(alpha=_PENALTY * len(spread) / len(own))
                slopes[:, at] = model.fit(standard[rows], rest.clip(0) / mean).coef_ / spread
                scales[at] = mean / np.exp(features[rows] @ slopes[:, at]).mean()
        fitted = cls(rule, scales, slopes, scales, None, lengths, a_character)
        return replace(fitted, mean_costs=fitted.costs(features).mean(axis=0))

    def costs(self, features: np.ndarray) -> np.ndarray:
        if self.slopes is None:
            return np.tile(self.mean_costs, (len(features), 1))
        by_length = _characters(features, self.lengths)[:, None] * self.a_character
        return np.asarray(by_length + self.scales * np.exp(features @ self.slopes))

    def revised(self, factors: np.ndarray, added: "Budgeting") -> "Budgeting":
        """Multiply each algorithm's costs by its factor, and append those of other algorithms."""
        assert added.slopes is not None
        slopes = np.zeros((len(added.slopes), len(factors))) if self.slopes is None else self.slopes
        scales = self.mean_costs if self.scales is None else self.scales
        return Budgeting(
            self.rule,
            np.r_[self.mean_costs * factors, added.mean_costs],
            np.hstack([slopes, added.slopes]),
            np.r_[scales * factors, added.scales],
            lengths=added.lengths,
            a_character=np.r_[self.a_character * factors, added.a_character],
        )


def _characters(features: np.ndarray, lengths: tuple[int, ...]) -> np.ndarray:
    return np.asarray(characters(features[:, list(lengths)]).sum(axis=1))
