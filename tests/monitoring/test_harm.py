import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from personas.features.frame_columns import FrameColumns
from personas.monitoring import damage
from personas.monitoring.harm import foresee
from personas.monitoring.monitor import Monitor
from support import two_regimes

ROWS = two_regimes(400, seed=2)


def foreseen(model, rows, recent_loss=None):
    encoded = model.inputs.read(rows)
    return foresee(model, *encoded, model.select(*encoded)["expected_loss"].mean(), recent_loss)


def real_ratio(model, rows):
    losses = (model.losses(*model.inputs.read(each), ROWS["y"].to_numpy()) for each in (rows, ROWS))
    return np.divide(*map(np.mean, losses))


@pytest.mark.parametrize("count", [12, 40, 2_000])
def test_a_healthy_batch_of_any_size_has_no_changes(model, count):
    found = (foreseen(model, two_regimes(count, seed)) for seed in range(2, 12))
    assert {(each.moved, each.broken) for each in found} == {("", "")}


def test_later_days_are_not_broken_and_half_of_a_range_has_only_moved(model):
    later = ROWS.query("x > 0.5").assign(day=pd.Timestamp("2023-05-01"))
    assert (foreseen(model, later).moved, foreseen(model, later).broken) == ("x", "")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", 0),
        ("x", np.nan),
        ("x", ROWS["x"] * 100),
        ("x", ROWS["x"].mask(ROWS.index % 3 == 0)),
        ("regime", None),
        ("regime", ROWS["regime"].mask(ROWS.index % 3 == 0, "other")),
        ("day", pd.NaT),
        ("day", pd.Timestamp(0)),
    ],
)
def test_a_broken_column_is_named_and_its_harm_foreseen(model, name, cells):
    harm = foreseen(model, rows := ROWS.assign(**{name: cells}))
    assert harm.broken == name
    assert 0.6 < harm.loss_ratio / real_ratio(model, rows) < 2.5


def test_the_loss_on_late_labels_counts(model):
    usual = model.selector.decision.usual_loss
    assert foreseen(model, ROWS, recent_loss=3 * usual).loss_ratio == pytest.approx(3)


@pytest.mark.parametrize(("fog", "is_broken"), [((0.9, 1), False), ((0, 0.5), True)])
def test_empty_cells_are_a_breakage_unless_other_columns_explain_them(fog, is_broken):
    random = np.random.default_rng(0)
    usual, batch = random.random((2_000, 2)), random.uniform(*fog, (100, 2))
    usual[random.random(2_000) < 0.4 * usual[:, 0], 1] = np.nan
    batch[:45, 1] = np.nan
    foreseen_empty = damage.foreseen_empty(usual, batch)[1]
    empty = np.isnan(usual[:, 1]), np.isnan(batch[:, 1])
    assert damage.newly_common(*empty).any()
    assert damage.newly_common(*empty, foreseen_empty).any() == is_broken


def test_a_long_tail_that_has_become_all_new_is_broken():
    def shops(seed):
        names = [f"shop {n % 200}" if n >= 60 else f"stall {seed}-{n}" for n in range(4_000)]
        return pd.DataFrame({"shop": names})

    inputs = FrameColumns.of(shops(0)).learnt(np.arange(4_000))
    assert inputs.encoding.features[0].has_long_tail
    usual, kept = (inputs.read(shops(seed))[0] for seed in (0, 1))
    monitor = Monitor(kept, pa.table({}), np.zeros(4_000), np.ones(4_000), usual)
    assert not monitor.changes(*inputs.read(shops(2)), inputs).broken
    assert monitor.changes(*inputs.read(shops(2) + "!"), inputs).broken
