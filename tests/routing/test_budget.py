from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from personas.routing.budget import Budgeting, Offers
from personas.routing.exploration import Exploration, drawn
from personas.routing.limits import Batch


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
    assert Budgeting.fit(None, features, costs).costs(features[:1])[0] == pytest.approx([0, 3])


def test_costs_keep_growing_with_texts_that_are_longer_than_any_seen():
    rng = np.random.default_rng(0)
    characters = np.r_[rng.integers(20, 200, 500), 5_000, 50_000]
    features = np.column_stack([np.log1p(characters) / np.log1p(20_000), rng.random(502)])
    costs = (characters + rng.exponential(50, 502))[:, None] * [1, 10]
    budgeting = Budgeting.fit(None, features[:500], costs[:500], lengths=(0,))
    np.testing.assert_allclose(budgeting.costs(features[500:]), costs[500:], rtol=0.1)


def batch_of(rows, seed=0):
    rng = np.random.default_rng(seed)
    costs = rng.lognormal(0, 0.5, (rows, 1)) * [1, 3, 10, 40]
    regrets = rng.normal([0.5, 0.4, 0.2, 0.1], 0.1, (rows, 4))
    return Batch(Offers(regrets, costs), rng.integers(-(2**63), 2**63, rows), rows)


def explored(batch, budget, exploration):
    rate, exploration = batch.within(budget, exploration)
    best = batch.offers.ranking(rate)[:, 0]
    chances = exploration.chances(batch.offers, rate, best)
    return best, chances, drawn(chances, batch.draws)


@given(st.integers(1, 40), st.floats(1, 20), st.floats(0, 1), st.integers(0, 99))
def test_a_batch_that_explores_still_keeps_to_its_budget(rows, times_the_least, share, seed):
    batch = batch_of(rows, seed)
    budget = times_the_least * batch.offers.cheapest.mean()
    _, chances, picks = explored(batch, budget, Exploration(share, np.full(4, 0.05)))
    assert batch.offers.paid(picks).mean() <= budget * (1 + 1e-6)
    assert chances.sum(axis=1) == pytest.approx(1)


def test_exploration_takes_its_share_and_goes_where_least_is_known():
    batch = batch_of(4_000)
    batch = replace(batch, offers=batch.offers.without((3,)))
    even, uneven = (
        explored(batch, 5, Exploration(0.1, np.array([0.03, doubt, 0.03, 0.03])))
        for doubt in (0.03, 0.2)
    )
    for best, chances, picks in (even, uneven):
        assert (picks != best).mean() == pytest.approx(0.1, abs=0.015)
        assert chances[:, :3].min() > 0 == chances[:, 3].max()
    assert ((uneven[2] == 1) & (uneven[0] != 1)).sum() > 1.5 * (
        (even[2] == 1) & (even[0] != 1)
    ).sum()


def test_a_sample_leaves_room_for_the_rest_of_its_batch():
    whole = batch_of(100_000)
    for start in range(0, 100_000, 5_000):
        rows = slice(start, start + 5_000)
        sample = Offers(whole.offers.regrets[rows], whole.offers.costs[rows])
        rate, _ = replace(whole, offers=sample).within(5, None)
        assert 4.4 < whole.offers.paid(whole.offers.ranking(rate)[:, 0]).mean() <= 5
