"""Settle how one batch is served, so that it keeps to its budget."""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from personas.errors import SettingsError
from personas.reasons.attribution import Attribution
from personas.routing.budget import Offers
from personas.routing.exploration import Exploration, drawn
from personas.tasks.decision_rule import DecisionRule

log = logging.getLogger(__name__)

RANDOM_DRAW = "random_draw"  # the raw column by which a row is explored or not

_ROUNDING = 1 + 1e-9
_SAMPLE_DOUBT = 4  # standard errors that are kept back where a sample stands for its batch
_CALLS = 20  # over which a balance is spent or paid back
_TELLING_ROWS = 200  # fewer say too little of the calls to come


@dataclass(frozen=True)
class Limits:
    rate: float | None = None  # the regret that one unit of cost is worth
    excluded: tuple[int, ...] = ()
    decision_rule: DecisionRule | None = None  # in place of the model's own
    exploration: Exploration | None = None
    quantiles: tuple[float, ...] = ()
    reasons: int = 0
    attribution: Attribution | None = None  # that gives them

    def allowed(self, ranking: np.ndarray) -> np.ndarray:
        if not self.excluded:
            return ranking
        return np.asarray(ranking[~np.isin(ranking, self.excluded)].reshape(len(ranking), -1))


@dataclass(frozen=True)
class Batch:
    """Hold the offers for a batch of `rows`, or for a sample of it."""

    offers: Offers
    draws: np.ndarray
    rows: int

    def within(
        self, budget: float, exploration: Exploration | None, least_rate: float = 0
    ) -> tuple[float, Exploration | None]:
        """Return a rate and an exploration with which its mean cost is at most the budget.

        If nothing can be, they are the cheapest.
        """
        offers, budget = self.offers, budget * _ROUNDING
        if len(offers.costs) < self.rows:
            paid = offers.paid(offers.ranking(offers.rate_for(budget))[:, 0])
            budget -= _SAMPLE_DOUBT * paid.std() * np.sqrt(1 / len(paid) - 1 / self.rows)
        if exploration is None:
            return max(offers.rate_for(budget), least_rate), None
        headroom = max(budget - offers.cheapest.mean(), 0) * self.rows
        for share in exploration.share * np.r_[0.5 ** np.arange(8), 0]:
            tried = replace(exploration, share=share, headroom=headroom)
            spent = partial(self._spent, tried, least_rate)
            rate = max(offers.rate_for(budget, spent), least_rate)
            if spent(rate) <= budget or not headroom:
                break
        if share < exploration.share:
            log.warning(f"The budget leaves room to explore only {share:.2%} of the rows")
        return rate, tried.scaled(offers, rate)

    def check(self, budget: float) -> None:
        if (least := self.offers.cheapest.mean()) > budget * _ROUNDING:
            raise SettingsError(
                f"--budget {budget:g} is below {least:.6g}, the mean cost of these rows with the "
                "cheapest algorithm for each"
            )

    def with_balance(
        self, budget: float, balance: float, usual: Offers, exploration: Exploration | None
    ) -> tuple[float, Exploration | None]:
        """Serve it as one of many calls, which together keep to the budget.

        They save up enough for a dear row. Only one that cannot be served otherwise goes into debt.
        """
        typical = usual if self.rows < _TELLING_ROWS else self.offers
        reserve = np.quantile(typical.paid(typical.ranking(typical.rate_for(budget))[:, 0]), 0.99)
        aim = budget + (balance - reserve) / max(self.rows, _CALLS)
        return self.within(budget + balance / self.rows, exploration, typical.rate_for(aim))

    def _spent(self, exploration: Exploration, least_rate: float, rate: float) -> float:
        """Return the mean cost of the batch at this rate.

        Both the mean over all draws and this draw must fit. The first keeps the chances true.
        """
        offers, rate = self.offers, max(rate, least_rate)
        best = offers.charged(rate).argmin(axis=1)
        chances = exploration.scaled(offers, rate).chances(offers, rate, best)
        expected = (chances * offers.costs).sum(axis=1).mean()
        return float(max(expected, offers.paid(drawn(chances, self.draws)).mean()))
