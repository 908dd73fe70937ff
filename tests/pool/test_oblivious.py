import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor

from personas.pool.oblivious import ObliviousTrees


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_arrays_answer_as_catboost_does(classes):
    features = np.random.default_rng(0).normal(size=(900, 4)).round(1) * [0, 1, 1, 1]
    label = features[:, 1] * features[:, 2] + 5
    kind, method = (
        (CatBoostClassifier, "predict_proba") if classes else (CatBoostRegressor, "predict")
    )
    model = kind(iterations=20, verbose=False, allow_writing_files=False).fit(
        features, label.round() % classes if classes else label
    )
    ours, theirs = (getattr(each, method)(features) for each in (ObliviousTrees.of(model), model))
    np.testing.assert_allclose(ours, theirs, rtol=1e-10)
