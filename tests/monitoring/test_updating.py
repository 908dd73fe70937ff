from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from personas.config import IndexSettings
from personas.monitoring.updating import updated
from support import late_rows, two_regimes

TRIED = two_regimes(3_000, seed=1)


def with_late(model, rows, withdrawn=(), settings=None, **arrival):
    late = late_rows(model, rows, **arrival)
    return updated(model, late, np.array(withdrawn, int), settings or IndexSettings())


def measured(model, shift=0):
    chosen, label = model.select(*model.inputs.read(TRIED)), TRIED["y"] + shift
    return pd.Series(
        {
            "width": (chosen["upper"] - chosen["lower"]).mean(),
            "coverage": label.between(chosen["lower"], chosen["upper"]).mean(),
            "mae": (chosen["estimate"] - label).abs().mean(),
        }
    )


def test_neither_the_order_of_rows_nor_an_earlier_update_leaves_a_mark(model):
    rows, encoded = two_regimes(300, seed=2).eval("y = y + 1"), model.inputs.read(TRIED[:200])
    direct = with_late(model, rows)
    spoilt = with_late(model, rows.eval("y = y * 100"))
    mended = with_late(spoilt, rows.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(mended.select(*encoded), direct.select(*encoded))


@pytest.mark.parametrize("in_time", [False, True])
def test_a_small_healthy_batch_moves_the_interval_a_little(model, in_time):
    before = measured(model)["width"]
    for seed in range(2, 8):
        after = measured(with_late(model, two_regimes(30, seed), in_time=in_time))["width"]
        assert after == pytest.approx(before, rel=0.2)


@pytest.mark.parametrize("exact_rows", [0, 50_000])
def test_many_healthy_rows_leave_the_coverage_where_it_was_promised(model, exact_rows):
    settings = IndexSettings(exact_rows=exact_rows)
    after = measured(with_late(model, two_regimes(10_000, seed=2), settings=settings))
    assert after["coverage"] == pytest.approx(0.9, abs=0.02)
    assert after["mae"] < measured(model)["mae"]


@pytest.mark.parametrize("serves", ["single_best", "personas", "blend"])
def test_whatever_is_served_follows_the_newest_labels(model, serves):
    decision = replace(model.selector.decision, serves=serves)
    model = replace(model, selector=replace(model.selector, decision=decision))
    rows = two_regimes(2_400, seed=2)
    rows["y"] += np.where(rows.index < 1_200, -3, 3)
    after = measured(with_late(model, rows, each=200, in_time=True), shift=3)
    assert after["mae"] < 0.4 * measured(model, shift=3)["mae"]
    assert after["coverage"] > 0.85


def test_a_withdrawn_row_is_no_longer_a_neighbour(model):
    keys = np.asarray(model.selector.indexed.keys)
    after = with_late(model, two_regimes(1, seed=2), withdrawn=keys[::2])
    [(near, _)] = after.uncorrected(*model.inputs.read(TRIED[:50]))
    found = after.selector.indexed.keys[near.neighbours.positions]
    assert np.isin(found, keys[1::2]).any()
    assert not np.isin(found, keys[::2]).any()
