import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor

from personas.pool.oblivious import ObliviousTrees
from personas.privacy.catboost_trees import pruned_catboost
from personas.store import archive

QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}


def fitted(features, label, classes, **parameters):
    if classes:
        model = CatBoostClassifier(**QUIET, **parameters)
        return model.fit(features, label.round() % classes), "predict_proba"
    return CatBoostRegressor(**QUIET, **parameters).fit(features, label), "predict"


@pytest.mark.parametrize(("classes", "loss"), [(0, None), (0, "Poisson"), (2, None), (3, None)])
def test_the_arrays_answer_as_catboost_does(classes, loss):
    features = np.random.default_rng(0).normal(size=(900, 4)).round(1) * [0, 1, 1, 1]
    label = np.abs(features[:, 1] * features[:, 2] + 5)
    model, method = fitted(features, label, classes, iterations=20, loss_function=loss)
    ours, theirs = (getattr(each, method)(features) for each in (ObliviousTrees.of(model), model))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6 if loss else 1e-10)


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_they_also_do_for_categories_their_combinations_and_unseen_levels(classes, is_pruned):
    rng = np.random.default_rng(0)
    many, few, other = (rng.integers(count, size=4_000) for count in (60, 4, 30))
    rows = pd.DataFrame({0: many, 1: rng.random(4_000), 2: few, 3: other, 4: rng.random(4_000)})
    label = (many % 3) * (rows[1] > 0.5) + (few == 1) * (other % 2) + (many + other) % 2
    is_taught = (many < 55) & (rows.index < 3_000)
    options = {"cat_features": [0, 2, 3], "one_hot_max_size": 5, "max_ctr_complexity": 3}
    model, method = fitted(rows[is_taught], label[is_taught], classes, iterations=220, **options)
    model = pruned_catboost(model, 1) if is_pruned else model
    arrays = archive.loads(archive.dumps(ObliviousTrees.of(model, codes=55)))

    asked = {question for each in arrays.derived.combinations for _, question, _ in each.parts}
    assert len(asked) == 3
    np.testing.assert_allclose(*(getattr(each, method)(rows) for each in (arrays, model)), 1e-9)
    assert ObliviousTrees.of(model) is None
