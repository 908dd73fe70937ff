"""Plans for made-up timings, so that nothing here depends on the clock."""

from dataclasses import replace
from itertools import pairwise

import pytest

from personas.config_loading import load_settings
from personas.planning import forecast
from personas.planning.plan import plan
from personas.planning.probe import UNTRIED, ByRounds, ByRows, Probe, Seconds
from personas.pool.built_in import REGRESSORS

STRONG = Probe(ByRounds(13_000, Seconds(0.1, 1e-6), Seconds(0.25, 3e-6), False), 1, 1)
WEAK = Probe(ByRows(Seconds(0.01, 1e-6), Seconds(0.04, 1e-6)), 1, 1)
KERNEL = Probe(ByRows(Seconds(1, 1e-4), Seconds(16, 4e-4)), 1, 1)
PROBES = {name: STRONG if each.length_parameter else WEAK for name, each in REGRESSORS.items()}
WORK = forecast.Workload(0, 16_000, 2_000, 2_000, 9, (), PROBES, pace=1, cores=2, commit=0.3)


def settings(*overrides):
    return load_settings(overrides=overrides).settled("absolute", cross_fit=True)


@pytest.mark.parametrize("method", ["informed", "route", "paper"])
def test_a_plan_fits_its_time_and_more_time_is_used(method):
    given = settings(f"method={method}")
    least = plan(given, WORK, 0).verdict_seconds
    limits = [least * times for times in (1, 1.5, 2.5, 4, 8, 16)]
    planned = [plan(given, WORK, limit).verdict_seconds for limit in limits]
    assert all(seconds <= limit + 1e-9 for seconds, limit in zip(planned, limits, strict=True))
    assert all(less < more for less, more in pairwise(planned[:4]))


def test_the_least_plan_keeps_two_algorithms_and_says_what_it_left_out():
    least = plan(settings(), WORK, 0)
    assert len(kept := least.overrides["pool.algorithms"]) == 2
    assert "gradient_boosting" in kept
    assert set(least.left_out[0].split(", ")) == set(REGRESSORS) - set(kept)
    assert "the encoder" in least.left_out


def test_the_time_of_the_defaults_leaves_nothing_out_and_more_buys_more():
    usual = forecast.to_verdict(settings(), WORK) + forecast.to_report(settings(), WORK)
    enough, plenty = (plan(settings(), WORK, times * usual) for times in (1.001, 20))
    assert (enough.overrides, enough.left_out, plenty.left_out) == ({}, [], [])
    assert {"pool.folds", "pool.grids", "train.encoders"} <= plenty.overrides.keys()


@pytest.mark.parametrize("seconds", [0, 1e6])
def test_what_the_user_set_stays(seconds):
    given = settings("pool.folds=4", "train.min_steps=500", "pool.grids.lasso.alpha=[1]")
    changed = plan(given, WORK, seconds).overrides
    assert changed
    assert not {"pool.folds", "train.min_steps", "pool.grids"} & changed.keys()


@pytest.mark.parametrize("probe", [KERNEL, UNTRIED])
def test_a_slow_model_of_the_user_is_left_out_and_the_others_are_not(probe):
    given = settings(
        f"pool.algorithms={list(REGRESSORS)}", "pool.regressors.slow.estimator=sklearn.svm.SVR"
    )
    chosen = plan(given, replace(WORK, probes=PROBES | {"slow": probe}), 600)
    assert chosen.left_out == ["slow"]
    planned = given.overridden(chosen.overrides)
    assert (planned.built_in, planned.pool.regressors) == (list(REGRESSORS), {})


def test_a_probe_is_carried_on_by_its_own_growth():
    assert KERNEL.cost.seconds(16_000, 1).fit == pytest.approx(256)
    assert WEAK.cost.seconds(16_000, 1).fit == pytest.approx(0.16)
    assert STRONG.cost.seconds(26_000, 1).fit == pytest.approx(2 * (0.25 + 0.98 * 0.15 / 0.016))


LARGE = replace(WORK, train=2_300_000, validation=280_000, test=280_000)


def test_on_a_large_table_time_buys_rows_before_anything_else():
    least = plan(settings(), LARGE, 0)
    usual = forecast.to_verdict(settings(), LARGE)
    half = plan(settings(), LARGE, usual / 2)
    assert least.overrides["pool.max_rows"] == 50_000
    assert "pool.max_rows" not in half.overrides
    assert "catboost" in half.left_out[0]
    assert half.verdict_seconds <= usual / 2
    assert plan(settings(), LARGE, 5 * usual).overrides["pool.effort"] > 1


@pytest.mark.parametrize("work", [WORK, LARGE])
def test_no_number_of_cores_shortens_the_longest_fit_and_its_refit(work):
    slow = Probe(ByRows(Seconds(500, 0), Seconds(500, 0)), 1, 1)
    work = replace(work, probes=PROBES | {"lasso": slow}, cores=64)
    assert forecast.to_verdict(settings(), work) > 2 * 500


def test_on_a_large_table_the_network_comes_before_a_large_index():
    usual = forecast.to_verdict(settings(), LARGE)
    plans = [plan(settings(), LARGE, usual * part / 80).overrides for part in range(20, 50)]
    without = [each for each in plans if "mlp" not in each.get("pool.algorithms", ["mlp"])]
    assert 0 < len(without) < len(plans)
    assert max(each["index.max_rows"] for each in without) < LARGE.train / 2
