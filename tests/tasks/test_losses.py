"""One contract for every loss."""

import lightgbm
import numpy as np
import pytest
from pyspark.sql import functions as F

from personas.tasks.losses import LOSSES, quantiles

RNG = np.random.default_rng(0)
OUTCOMES, WEIGHTS = RNG.lognormal(size=(20, 9)), RNG.dirichlet(np.ones(9), 20)


@pytest.fixture(params=LOSSES)
def loss(request):
    return LOSSES[request.param]()


def test_only_the_label_itself_has_no_loss(loss):
    assert not loss(OUTCOMES, OUTCOMES).any()
    assert all((loss(OUTCOMES, OUTCOMES * factor) > 0).all() for factor in (0.5, 2))


def test_nothing_beats_the_best_estimate(loss):
    best = loss.best_estimate(OUTCOMES, WEIGHTS)[:, None, None]
    tried = best * np.r_[1, np.linspace(0.2, 3, 50)]
    expected = loss.expected(OUTCOMES[..., None], WEIGHTS, tried)
    np.testing.assert_allclose(expected[:, 0], expected.min(axis=1))


def test_lightgbm_knows_it(loss):
    rows = lightgbm.Dataset(WEIGHTS, OUTCOMES[:, 0])
    model = lightgbm.train({"objective": loss.objective, "verbose": -1}, rows, 1)
    assert np.isfinite(model.predict(WEIGHTS)).all()


def test_spark_agrees_with_numpy(spark, loss):
    label, prediction = OUTCOMES[:2]
    frame = spark.createDataFrame(OUTCOMES[:2].T.tolist(), "label double, prediction double")
    found = frame.select(loss(F.col("label"), F.col("prediction"), F)).collect()
    np.testing.assert_allclose(np.ravel(found), loss(label, prediction))


def test_quantiles_follow_the_weights():
    outcomes, weights = np.array([[30, 10, 20]] * 2), np.array([[1 / 3] * 3, [0.8, 0.1, 0.1]])
    assert quantiles(outcomes, weights, [0.1, 0.5, 0.9]).T.tolist() == [[10, 20, 30], [10, 30, 30]]
