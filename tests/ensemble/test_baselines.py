import numpy as np
from sklearn.ensemble import RandomForestRegressor

from personas.ensemble.baselines import ErrorForest
from support import examples


def test_the_groves_make_the_forest_that_one_fit_would():
    rng = np.random.default_rng(0)
    rows = examples(rng.random((200, 3), np.float32), rng.random((200, 2)), rng.random(200))
    fitting = ErrorForest.fitting(rows, 150, seed=3)
    whole = RandomForestRegressor(100, min_samples_leaf=5, max_samples=150, random_state=3)
    whole.fit(rows.features, rows.errors)
    assert len(fitting.fits) > 1
    np.testing.assert_allclose(
        fitting.here().forest.predict(rows.features), whole.predict(rows.features)
    )
