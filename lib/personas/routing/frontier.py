"""Trace what each budget buys on test rows, and how much is saved at the single best's score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from personas.routing.budget import Offers
from personas.tasks.significance import can_tell

_BUDGETS = 41
_RESAMPLES = 1_000


@dataclass(frozen=True)
class Outcomes:
    scores: np.ndarray
    costs: np.ndarray
    weight: np.ndarray
    block: np.ndarray

    def sums(self, picks: np.ndarray) -> np.ndarray:
        """Sum the weight, the cost and the score by block."""
        rows, block = np.arange(len(self.weight)), np.unique(self.block, return_inverse=True)[1]
        values = 1, self.costs[rows, picks], self.scores[rows, picks]
        return np.column_stack([np.bincount(block, self.weight * each) for each in values])


def trace(
    offers: Offers, outcomes: Outcomes, names: list[str], best: int, seed: int
) -> tuple[pd.DataFrame, str]:
    """Return the table of score against cost, and a sentence on what routing saves.

    The table has a row for each budget, from the cheapest algorithm's cost to the dearest's.
    """
    expected = offers.costs.mean(axis=0)
    budgets = np.unique(np.linspace(expected.min(), expected.max(), _BUDGETS))
    picks = [offers.ranking(offers.rate_for(budget))[:, 0] for budget in budgets]
    sums = np.stack(
        [outcomes.sums(np.asarray(each)) for each in (*picks, *range(len(names)))], axis=1
    )
    weight, cost, score = sums.sum(axis=0).T
    table = pd.DataFrame(
        {
            "selector": ["personas"] * len(budgets) + names,
            "cost": cost / weight,
            "score": score / weight,
            "budget": np.r_[budgets, np.full(len(names), np.nan)],
        }
    )
    if not can_tell(sums[:, 0, 0]):
        return table, "Nor can they tell what a budget saves."

    def saving(totals: np.ndarray) -> float:
        routed, (_, price, level) = totals[: len(budgets)], totals[len(budgets) + best]
        return float(1 - routed[routed[:, 2] >= level, 1].min(initial=price) / (price or np.nan))

    draws = np.random.default_rng(seed).multinomial(
        len(sums), np.full(len(sums), 1 / len(sums)), _RESAMPLES
    )
    low, high = np.quantile(list(map(saving, np.tensordot(draws, sums, 1))), [0.025, 0.975])
    if not (saved := saving(sums.sum(axis=0))) > 0:
        return table, f"No budget reaches the score of {names[best]} for less than it costs."
    return table, (
        f"At the score of {names[best]}, routing saves {saved:.0%} of its cost "
        f"(95% interval: {low:.0%} to {high:.0%})."
    )
