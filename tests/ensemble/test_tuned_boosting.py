import numpy as np
import pytest

from personas.ensemble import tuned_boosting
from personas.features.blocks import Blocks
from personas.pool.labelled import PoolRows
from personas.store import archive
from personas.tasks.losses import loss_named
from personas.tasks.task import Classification, Regression

RNG = np.random.default_rng(0)
LEVEL, X = RNG.integers(30, size=3_000), np.where(RNG.random(3_000) < 0.2, -1, RNG.random(3_000))
FEATURES = np.column_stack([LEVEL / 30, X]).astype(np.float32)


def answers(label, task):
    """For rows that it has not met, after being stored."""
    rows = PoolRows(FEATURES, label, LEVEL, Blocks((1,), (), {0: 30}), 0)
    baseline = tuned_boosting.tuned_boosting(rows[:2_000], rows[2_000:2_500], task, 700).here()
    return archive.loads(archive.dumps(baseline)).answer(FEATURES[2_500:]).values


@pytest.mark.parametrize("loss", ["absolute", "poisson"])
def test_it_learns_categories_and_gaps_in_the_labels_own_units(loss):
    label = 1e3 * (1 + LEVEL % 2 + np.where(X < 0, 2, X))
    assert (
        np.abs(answers(label, Regression(loss_named(loss))) - label[2_500:]).mean()
        < 0.1 * label.std()
    )


def test_the_winner_of_a_search_on_few_rows_is_fitted_on_all(monkeypatch):
    monkeypatch.setattr(tuned_boosting, "_SEARCH_ROWS", 30)
    label = np.sin(LEVEL)  # 30 rows miss a third of the levels
    assert np.abs(answers(label, Regression()) - label[2_500:]).mean() < 0.1


def test_a_large_offset_in_the_label_costs_no_precision():
    label = 1e6 + 1e3 * (LEVEL % 2 + np.where(X < 0, 2, X))
    assert np.abs(answers(label, Regression()) - label[2_500:]).mean() < 30


def test_it_aims_at_the_quantile():
    label = LEVEL % 2 + RNG.normal(size=3_000)
    below = label[2_500:] < answers(label, Regression(loss_named("quantile:0.9")))
    assert below.mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("met", [2, 3])
def test_a_class_that_it_has_not_met_keeps_some_probability(met):
    label = 1 + LEVEL % met
    probabilities = answers(label, Classification(classes=tuple("abcd")))
    assert (probabilities.argmax(axis=1) == label[2_500:]).all()
    assert probabilities.min() > 0
