import numpy as np
import pytest

from personas.base_models.ensemble import Ensemble
from personas.config import Settings
from personas.ensemble.weights import ensemble_weights
from personas.tasks.losses import SquaredError
from personas.tasks.significance import supported_share
from personas.tasks.task import Classification, Regression
from support import examples

SQUARED = Regression(SquaredError())


def with_errors(errors, task=SQUARED):
    rng = np.random.default_rng(len(errors))
    features, label = rng.random((len(errors), 2)), rng.normal(size=len(errors))
    return examples(features, label[:, None] + errors, label, task)


def test_independent_errors_are_weighed_by_their_precision():
    rows = with_errors(np.random.default_rng(0).normal(size=(8_000, 3)) * [1, 2, 30])
    assert ensemble_weights(rows, None, SQUARED) == pytest.approx([0.8, 0.2, 0], abs=0.03)


def test_in_time_spans_that_disagree_give_plain_weights():
    """Each member is the better half of the time, and the first misses more when it does."""
    turn = np.arange(6_000) // 1_000 % 2
    errors = np.random.default_rng(0).normal(size=(6_000, 2)) * np.array([[0.1, 1], [4, 0.1]])[turn]
    rows = with_errors(errors)
    assert ensemble_weights(rows, None, SQUARED)[0] < 0.1
    assert ensemble_weights(rows, None, SQUARED, in_time=True)[0] == pytest.approx(0.4, abs=0.03)


def test_class_weights_undo_overconfidence_and_leave_out_noise():
    rng, task = np.random.default_rng(0), Classification(classes=("a", "b"))
    odds = rng.normal(0, 2, 20_000)
    second = 1 / (1 + np.exp(-np.column_stack([odds, 2 * odds, rng.normal(size=20_000)])))
    label = (rng.random(20_000) < second[:, 0]).astype(float)
    predictions = np.stack([1 - second, second], axis=2)[:, 1:]
    weights = ensemble_weights(examples(odds[:, None], predictions, label, task), None, task)
    assert weights[0] == pytest.approx(0.5, abs=0.03)
    assert weights[1] == 0


def test_a_correction_is_taken_as_far_as_the_rows_support_it():
    rng = np.random.default_rng(0)

    def share(signal):
        step = rng.normal(size=400)
        residual = signal * step + rng.normal(size=400)
        return supported_share(
            lambda at: np.square(residual - at * step), np.ones(400), np.arange(400), 0.9
        )

    assert share(0.6) == pytest.approx(0.6, abs=0.1)
    assert np.mean([share(0) == 0 for _ in range(100)]) > 0.8


@pytest.mark.parametrize("has_pattern", [True, False])
def test_trees_are_kept_only_where_the_mean_leaves_a_pattern(has_pattern):
    rows = with_errors(np.random.default_rng(0).normal(0, 0.3, (3_000, 2)))
    label = rows.label + has_pattern * np.sign(rows.features[:, 0] - 0.5)
    rows = examples(rows.features, rows.predictions, label, SQUARED)
    plain = Ensemble(np.array([0.5, 0.5]), np.arange(0), 1, [])
    fitted = plain.with_trees(
        rows[:2_000], rows[2_000:2_500], SquaredError(), Settings(train={"anchor_rounds": 100})
    )
    new = rows[2_500:]
    assert np.square(fitted.estimate(new.features, new.predictions) - new.label).mean() < 0.06
    assert fitted.residual_share > 0.9 or not has_pattern
