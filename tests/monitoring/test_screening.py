from dataclasses import replace

import numpy as np
import pytest

from personas.config import IndexSettings
from personas.monitoring.screening import fault_in
from personas.monitoring.updating import updated
from support import late_rows, two_regimes

ROWS = two_regimes(300, seed=2)
NARROW = ROWS.assign(**{"x": ROWS["x"] / 10 - 0.3, "z (m)": ROWS["z (m)"] / 10 - 0.55})


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS.eval("y = y * 100"), "another unit"),
        (ROWS.eval("y = y / 1000"), "another unit"),
        (ROWS.assign(y=ROWS["y"].mask(ROWS.index < 3, -999_999)), "such as -999999"),
        (ROWS.assign(y=0), "labels are 0"),
        (ROWS.assign(y=ROWS["y"].to_numpy()[::-1]), "shuffled"),
        (ROWS.assign(x=np.nan), "broken columns: x"),
        (ROWS.assign(regime=None), "broken columns: regime"),
        (ROWS.rename(columns={"x": "z (m)", "z (m)": "x"}), "x and z (m) look swapped"),
    ],
)
def test_the_cause_of_a_broken_batch_is_named(model, rows, cause):
    assert cause in fault_in(late_rows(model, rows), model)


@pytest.mark.parametrize("count", [1, 12, 30, 1_000])
@pytest.mark.parametrize("drift", ["y = y", "y = y + 3", "y = 1.5 * y", "y = y + 3 * x"])
def test_ordinary_drift_passes(model, count, drift):
    batches = (two_regimes(count, seed).eval(drift) for seed in range(2, 6))
    assert [fault_in(late_rows(model, rows), model) for rows in batches] == [None] * 4


@pytest.mark.parametrize(
    ("shift", "batch"),
    [(1_000, ROWS), (0.6, NARROW)],
    ids=["far outside their ranges", "just outside one"],
)
def test_no_swap_is_named_that_would_give_absurd_values(model, shift, batch):
    features = tuple(
        each.model_copy(update={"low": each.low + shift, "high": each.high + shift})
        if each.column.name == "x"
        else each
        for each in model.inputs.encoding.features
    )
    encoding = model.inputs.encoding.model_copy(update={"features": features})
    far_apart = replace(model, inputs=model.inputs.model_copy(update={"encoding": encoding}))
    rows = batch.assign(x=batch["x"] + shift)
    absurd = far_apart.inputs.read(rows.rename(columns={"x": "z (m)", "z (m)": "x"}))
    by_chance = rows.assign(y=far_apart.select(*absurd)["estimate"].to_numpy())
    assert "swapped" not in str(fault_in(late_rows(far_apart, by_chance), far_apart))


def test_an_accepted_change_may_go_on_or_be_undone(model):
    in_cents = [late_rows(model, two_regimes(2_000, seed).eval("y = y * 100")) for seed in (3, 4)]
    accepted = updated(model, in_cents[0], np.empty(0), IndexSettings())
    assert fault_in(in_cents[1], model)
    assert fault_in(in_cents[1], accepted) is None
    assert fault_in(late_rows(model, ROWS), accepted) is None
