import numpy as np
import pytest
from sklearn.linear_model import Ridge

from personas.evaluation import off_policy
from personas.tasks.not_run import NotRun
from personas.tasks.ridge import PENALTIES, RidgePath


@pytest.mark.parametrize("algorithms", [2, 8])
def test_means_over_any_rows_are_those_of_the_full_table(algorithms):
    rng = np.random.default_rng(0)
    full = rng.normal(size=(60_000, 1)) + rng.normal(size=(60_000, algorithms))
    full[:20_000, 0] += 1
    sparse = np.where(rng.random(full.shape) < 0.7, np.nan, full)
    sparse = sparse[is_kept := np.isfinite(sparse).any(axis=1)]
    gaps = NotRun.of(features := rng.random((len(sparse), 2)), sparse)
    filled = gaps.filled(features, sparse)[: is_kept[:20_000].sum()]
    np.testing.assert_allclose(filled.mean(axis=0), full[:20_000].mean(axis=0), atol=0.07)
    assert not gaps.is_foretold


def logged(seed, rows, explored=0.1, algorithms=8):
    """A router that sends the hard rows, which no line describes, to the last algorithm."""
    rng = np.random.default_rng(seed)
    features = rng.random((rows, 2))
    chance = 0.9 - 0.7 * features[:, :1] ** 4 * np.linspace(1, 0.3, algorithms)
    usual = np.where(features[:, 0] > 0.7, algorithms - 1, 0)
    chosen = np.where(rng.random(rows) < explored, rng.integers(algorithms, size=rows), usual)
    results = np.where(np.eye(algorithms)[chosen], rng.random(chance.shape) < chance, np.nan)
    return features, results, explored / algorithms + (1 - explored) * (chosen == usual), chance


def log_of(gaps, features, results, given):
    chances, rows = gaps.chances(features, given), len(given)
    return off_policy.Log(results, gaps.guess(features), chances, np.ones(rows), np.arange(rows))


def test_a_skewed_log_is_filled_without_its_skew():
    features, results, given, truth = logged(0, 200_000, algorithms=2)
    assert np.nanmean(results[:, 0]) > truth[:, 0].mean() + 0.08
    filled = NotRun.of(features, results, given).filled(features, results, given)
    assert filled.mean(axis=0) == pytest.approx(truth.mean(axis=0), abs=0.01)
    assert NotRun.of(features, results).is_foretold


def test_the_interval_holds_though_few_rows_agree_with_the_log():
    gaps, held = NotRun.of(*logged(0, 2_000)[:3]), []
    for seed in range(1, 201):
        *rows, truth = logged(seed, 300)
        _, low, high = log_of(gaps, *rows).value(np.full(300, 3))
        held.append(low <= truth[:, 3].mean() <= high)
    assert np.mean(held) >= 0.93


def test_where_a_log_never_explored_it_says_that_it_cannot_tell():
    *rows, _ = logged(0, 5_000, explored=0)
    log, picks = log_of(NotRun.of(*rows), *rows), np.zeros(5_000, int)
    _, low, high = log.value(picks)
    assert high - low == pytest.approx(0.3, abs=0.03)
    assert "certain to choose otherwise" in off_policy.blind_spots(log, picks, "abcdefgh")
    assert "for d, with 100% of the rows" in off_policy.blind_spots(log, picks + 3, "abcdefgh")
    assert not off_policy.blind_spots(log, np.isfinite(log.results).argmax(axis=1), "abcdefgh")


@pytest.mark.parametrize("columns", [3, 30])
def test_ridge_misses_are_those_of_fits_without_each_row(columns):
    rng = np.random.default_rng(0)
    inputs, target, weight = rng.normal(size=(12, columns)), rng.normal(size=12), rng.random(12)
    others = Ridge(2 * PENALTIES[3], fit_intercept=False).fit(inputs[1:], target[1:], weight[1:])
    path = RidgePath.of(inputs, target, weight, variance=2)
    assert path.misses[0, 3] == pytest.approx(target[0] - others.predict(inputs[:1])[0])
