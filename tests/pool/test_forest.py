import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from personas.pool.forest import Forest


@pytest.mark.parametrize("kind", [ExtraTreesRegressor, RandomForestRegressor])
@pytest.mark.parametrize("leaf", [1, 500])
def test_the_arrays_predict_exactly_as_the_forest_does(kind, leaf):
    features, new = np.random.default_rng(0).random((2, 300, 4), np.float32).round(1)
    fitted = kind(7, min_samples_leaf=leaf, random_state=0).fit(features, features[:, :2] ** 2)
    np.testing.assert_array_equal(Forest.of(fitted).predict(new), fitted.predict(new))
