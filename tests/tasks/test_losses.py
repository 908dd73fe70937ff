"""One contract for every loss."""

import lightgbm
import numpy as np
import pytest
from sklearn import metrics

from personas.tasks.losses import LOSSES, NumberLoss, loss_named, quantiles

RNG = np.random.default_rng(0)
OUTCOMES, WEIGHTS = RNG.lognormal(size=(20, 9)), RNG.dirichlet(np.ones(9), 20)


@pytest.fixture(params=[name for name, kind in LOSSES.items() if issubclass(kind, NumberLoss)])
def loss(request):
    return LOSSES[request.param]()


def test_only_the_label_itself_has_no_loss(loss):
    assert not loss(OUTCOMES, OUTCOMES).any()
    assert all((loss(OUTCOMES, OUTCOMES * factor) > 0).all() for factor in (-1, 0, 0.5, 2))


def test_nothing_beats_the_best_estimate(loss):
    best = loss.best_estimate(OUTCOMES, WEIGHTS)[:, None, None]
    tried = best * np.r_[1, np.linspace(0.2, 3, 50)]
    expected = loss.expected(OUTCOMES[..., None], WEIGHTS, tried)
    np.testing.assert_allclose(expected[:, 0], expected.min(axis=1))


def test_lightgbm_aims_at_its_best_estimate(loss):
    label = RNG.lognormal(size=(1, 2_000))
    rows = lightgbm.Dataset(np.zeros((2_000, 1)), label[0])
    [found] = lightgbm.train(loss.lightgbm | {"verbose": -1}, rows, 1).predict([[0]])
    assert found == pytest.approx(
        loss.best_estimate(label, np.full_like(label, 1 / 2_000))[0], rel=0.01
    )


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("absolute", metrics.mean_absolute_error),
        ("squared", metrics.mean_squared_error),
        ("quantile:0.25", lambda *given: metrics.mean_pinball_loss(*given, alpha=0.25)),
        ("poisson", metrics.mean_poisson_deviance),
    ],
)
def test_losses_of_numbers_agree_with_scikit_learn(name, theirs):
    label, prediction = OUTCOMES[0].round(), OUTCOMES[1]
    assert loss_named(name)(label, prediction).mean() == pytest.approx(theirs(label, prediction))


def test_losses_of_classes_agree_with_scikit_learn_and_allow_for_an_unseen_class():
    label, log, zero_one = np.arange(20) % 9, loss_named("log"), loss_named("zero_one")
    assert log(label, WEIGHTS).mean() == pytest.approx(metrics.log_loss(label, WEIGHTS))
    assert zero_one(label, WEIGHTS).mean() == pytest.approx(
        metrics.zero_one_loss(label, WEIGHTS.argmax(axis=1))
    )
    assert zero_one(np.full(20, -1), WEIGHTS).all()
    assert log(label, WEIGHTS).max() < log(np.full(20, -1), WEIGHTS).min() < np.inf


@pytest.mark.parametrize("name", ["rmse", "quantile", "quantile:1", "quantile:x", "squared:2"])
def test_an_unknown_loss_is_named(name):
    with pytest.raises(ValueError, match=f"loss is '{name}'"):
        loss_named(name)


def test_quantiles_follow_the_weights():
    outcomes, weights = np.array([[30, 10, 20]] * 2), np.array([[1 / 3] * 3, [0.8, 0.1, 0.1]])
    assert quantiles(outcomes, weights, [0.1, 0.5, 0.9]).T.tolist() == [[10, 20, 30], [10, 30, 30]]
