"""Trade quality against cost. One rate of exchange between the two turns a budget into picks.

Each row gets the algorithm with the lowest expected regret plus the rate times its expected cost.
No other picks have less expected regret at the same mean cost.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import PoissonRegressor

from personas.neighbours.neighbourhoods import Neighbourhoods
from personas.neighbours.policy import Policy
from personas.neighbours.rules import NeighbourRule
from personas.tasks.stakes import Stakes

_HALVINGS = 50
_PENALTY = 5  # strong, since picks seek out the costs that are guessed too low


@dataclass(frozen=True)
class Limits:
    rate: float | None = None  # the regret that one unit of cost is worth
    excluded: tuple[int, ...] = ()
    stakes: Stakes | None = None  # in place of the model's own

    def allowed(self, ranking: np.ndarray) -> np.ndarray:
        if not self.excluded:
            return ranking
        return np.asarray(ranking[~np.isin(ranking, self.excluded)].reshape(len(ranking), -1))


@dataclass(frozen=True)
class Offers:
    """Hold what is expected of each algorithm on some rows."""

    regrets: np.ndarray
    costs: np.ndarray

    def ranking(self, rate: float) -> np.ndarray:
        return (self.regrets + rate * self.costs).argsort(axis=1, kind="stable")

    def without(self, excluded: tuple[int, ...]) -> "Offers":
        return Offers(*(np.delete(each, excluded, axis=1) for each in (self.regrets, self.costs)))

    def rate_for(self, budget: float) -> float:
        """Find the lowest rate that keeps the mean cost within the budget, or as near as can be."""

        def is_within(rate: float) -> bool:
            picks = (self.regrets + rate * self.costs).argmin(axis=1)
            return bool(self.costs[np.arange(len(picks)), picks].mean() <= budget)

        if is_within(0):
            return 0
        unit, low, high = (np.ptp(self.regrets) or 1) / self.costs.max(), -25.0, 25.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (low, middle) if is_within(unit * np.exp(middle)) else (middle, high)
        return float(unit * np.exp(high))


@dataclass(frozen=True)
class Budgeting:
    """A new row's cost is not known, so it is predicted.

    Poisson regression gets the mean right on cheap rows too, which is where a budget gets spent.
    """

    rule: NeighbourRule
    mean_costs: np.ndarray
    slopes: np.ndarray | None = None  # by feature and algorithm; none for fixed prices
    scales: np.ndarray | None = None
    usual: Offers | None = None  # on validation rows, for a batch too small to speak for itself

    @classmethod
    def fit(cls, rule: NeighbourRule, features: np.ndarray, costs: np.ndarray) -> "Budgeting":
        """`costs` is NaN where an algorithm was not run."""
        known, spread = np.isfinite(costs), features.std(axis=0).clip(1e-3)
        means = np.where(known, costs, 0).sum(axis=0) / known.sum(axis=0).clip(1)
        slopes, scales = np.zeros((features.shape[1], len(means))), means.copy()
        standard = (features - features.mean(axis=0)) / spread
        for at in np.flatnonzero((known.sum(axis=0) > 2) & (means > 0)):
            rows = known[:, at]
            model = PoissonRegressor(alpha=_PENALTY * features.shape[1] / rows.sum())
            slopes[:, at] = model.fit(standard[rows], costs[rows, at] / means[at]).coef_ / spread
            scales[at] /= np.exp(features[rows] @ slopes[:, at]).mean()
        return cls(rule, means, slopes, scales)

    def costs(self, features: np.ndarray) -> np.ndarray:
        if self.slopes is None:
            return np.tile(self.mean_costs, (len(features), 1))
        return np.asarray(self.scales * np.exp(features @ self.slopes))

    def offers(self, near: Neighbourhoods, policy: Policy) -> Offers:
        return Offers(near.expected_errors(self.rule, policy), self.costs(near.features))
