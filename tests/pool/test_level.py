from dataclasses import replace

import numpy as np
import pytest

from personas.features.blocks import Blocks
from personas.pool.in_time.level import Level
from personas.pool.in_time.links import Factor, Odds, Shift
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.tasks.losses import AbsoluteError, SquaredError

SHIFT = Shift(AbsoluteError())


def rows_of(time, label):
    features = np.column_stack([time, np.ones(len(time))]).astype(np.float32)
    return PoolRows(features, np.asarray(label, float), np.zeros(len(time), int), Blocks((0, 1)), 0)


def level_of(series, rows_a_period=50, noise=0.01):
    time = np.repeat(np.arange(len(series)) / 64, rows_a_period)
    label = np.repeat(series, rows_a_period) + np.random.default_rng(0).normal(0, noise, len(time))
    return Level.of(SHIFT, rows_of(time, label), time, np.zeros(len(time)), len(series))


def ahead(level, periods):
    return level.forecast(level.ends[-1:] + periods / 64)[0, 0]


def test_a_steady_climb_is_carried_on_and_fades():
    level = level_of(np.arange(40.0)).tuned()
    assert ahead(level, 2) == pytest.approx(41, abs=0.2)
    assert ahead(level, 1_000) == pytest.approx(ahead(level, 500))


def test_a_climb_that_has_stopped_is_not_carried_on():
    level = level_of(np.minimum(np.arange(40.0), 34)).tuned()
    assert level.carry > 0
    assert ahead(level, 6) == pytest.approx(34, abs=0.1)


def test_noise_is_smoothed_away():
    level = level_of(np.random.default_rng(1).normal(5, 1, 60)).tuned()
    assert ahead(level, 3) == pytest.approx(5, abs=0.4)


def test_a_period_is_forecast_without_its_own_labels():
    series = np.zeros(20)
    series[10] = 9
    level, time = level_of(series), np.array([10, 11]) / 64
    assert level.forecast(time)[:, 0] == pytest.approx([0, 9], abs=0.1)
    assert level.during(time)[:, 0] == pytest.approx([9, 0], abs=0.1)


def test_a_few_late_rows_move_the_level_less_than_many():
    level, moved = level_of(np.zeros(20), rows_a_period=400), {}
    for count in (10, 20, 400):
        time = np.full(count, 20 / 64)
        moved[count] = ahead(
            level.extended(rows_of(time, np.ones(count)), time, np.zeros(count)), 1
        )
    assert moved == pytest.approx({10: 0, 20: 0.1, 400: 1}, abs=0.01)


def test_the_doubt_about_a_wandering_level_grows_with_the_distance():
    steps = np.random.default_rng(0).normal(0, 1, 64)
    wandering, still = (level_of(each).tuned() for each in (steps.cumsum(), steps))
    variances = [np.dot(each.variance_growth(), [8 / 64, 1 / 64]) for each in (wandering, still)]
    assert 3 < variances[0] < 20
    assert variances[1] < 0.5


@pytest.mark.parametrize("link", [SHIFT, Factor(AbsoluteError()), Factor(SquaredError())])
def test_a_link_finds_the_level_that_it_applied(link):
    predicted, level = np.linspace(1, 9, 50), np.full((50, 1), 0.4)
    rows = rows_of(np.zeros(50), link.applied(predicted, level))
    assert link.measured(rows, predicted) == pytest.approx([0.4])
    assert link.removed(rows, level).label == pytest.approx(predicted)


def test_the_odds_follow_a_class_that_becomes_common():
    rows, even = rows_of(np.zeros(1_000), np.arange(1_000) < 800), np.full((1_000, 2), 0.5)
    level = np.tile(Odds().measured(rows, even), (1_000, 1))
    assert Odds().applied(even, level)[0] == pytest.approx([0.2, 0.8], abs=0.01)
    assert Odds().removed(rows, level).shares @ rows.label == pytest.approx(0.5, abs=0.01)


def test_members_see_no_later_time_than_they_learnt_from():
    outlook = Outlook(position=0).learning_from(rows_of(np.array([0, 0.5]), [0, 0]))
    later = rows_of(np.array([0.25, 0.9, -1]), [0, 0, 0]).features  # the last has no time
    assert outlook.seen(later).tolist() == [[0.25, 1], [0.5, 1], [0.5, 1]]
    assert not replace(outlook, hidden=(0,)).seen(later)[:, 0].any()
