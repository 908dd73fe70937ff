import numpy as np
import pytest

from personas.routing.budget import Budgeting, Offers


def test_a_budget_is_spent_where_the_large_model_gets_the_short_prompts():
    rng = np.random.default_rng(0)
    length = rng.lognormal(0, 0.7, (8_000, 1))
    features, costs = np.log(length), length * [1, 20] * rng.gamma(9, 1 / 9, (8_000, 2))
    budgeting = Budgeting.fit(None, features[:4_000], costs[:4_000])
    offers = Offers(np.tile([1.0, 0], (4_000, 1)), budgeting.costs(features[4_000:]))
    for budget in (4, 8, 16):
        picks = offers.ranking(offers.rate_for(budget))[:, :1]
        assert np.take_along_axis(costs[4_000:], picks, 1).mean() == pytest.approx(budget, rel=0.05)


def test_a_free_algorithm_and_one_that_was_hardly_run_keep_their_mean_costs():
    costs = np.column_stack([np.zeros(50), np.where(np.arange(50) < 2, 3.0, np.nan)])
    features = np.random.default_rng(0).random((50, 2))
    assert Budgeting.fit(None, features, costs).costs(features[:1]).tolist() == [[0, 3]]
