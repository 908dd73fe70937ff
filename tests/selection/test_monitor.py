import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from personas.selection.monitor import Changes, Monitor


def rows(count, seed):
    """A feature that matters, one that does not, a month, and a column of predictions."""
    rng = np.random.default_rng(seed)
    features = np.column_stack([rng.random((count, 2)), rng.integers(12, size=count) / 11])
    return features, pd.DataFrame({"theirs": 5 + features[:, 0] + rng.normal(0, 0.1, count)})


WATCHED = {0: 0, 1: 0, 2: -1 / 11}  # what 0 is coded as: months start at 1
FEATURES, RAW = rows(500, 0)
LABEL = 5 + FEATURES[:, 0] + np.random.default_rng(9).normal(0, 0.1, 500)
MONITOR = Monitor(FEATURES, pa.Table.from_pandas(RAW), LABEL, np.ones(500), rows(500, 1)[0])


def losses(features, raw):
    return np.abs((5 + features[:, 0] + raw["theirs"]) / 2 - LABEL).to_numpy()


@pytest.mark.parametrize("count", [12, 40, 2_000])
def test_a_healthy_batch_of_any_size_has_no_changes(count):
    assert all(
        MONITOR.changes(*rows(count, seed), WATCHED) == Changes([], []) for seed in range(2, 30)
    )


def test_one_month_has_moved_and_is_not_broken():
    features, raw = rows(200, 2)
    features[:, 2] = 0
    assert MONITOR.changes(features, raw, WATCHED) == Changes([2], [])


@pytest.mark.parametrize(("factor", "shift"), [(0, 0), (0, -1), (0.01, 0), (100, 0)])
@pytest.mark.parametrize(("column", "is_harmful"), [(0, True), (1, False), ("theirs", True)])
def test_a_broken_column_is_named_and_its_harm_foreseen(column, is_harmful, factor, shift):
    features, raw = rows(200, 2)
    if column == "theirs":
        raw = raw * factor + shift
    else:
        features[:, column] = features[:, column] * factor + shift
    assert MONITOR.changes(features, raw, WATCHED).broken == [column]
    assert (MONITOR.harm(features, raw, [column], losses) > 2) == is_harmful


def test_a_code_is_broken_when_stuck_at_zero_or_between_its_levels():
    features, raw = rows(200, 2)
    assert MONITOR.changes(features * [1, 1, 0], raw, {2: 0}).broken == [2]
    assert MONITOR.changes(features[:, [0, 2, 1]], raw, {2: 0}).broken == [2]
