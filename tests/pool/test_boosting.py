import numpy as np
import pytest

from personas.pool import boosting
from support import examples


def test_trees_on_samples_of_the_rows_learn_alike_on_any_number_of_cores(monkeypatch):
    features = np.random.default_rng(0).random((6_000, 3), np.float32)
    label = features.sum(axis=1)
    rows = examples(features, np.zeros((6_000, 1)), label)
    monkeypatch.setattr(boosting, "_ROWS_A_TREE", 1_000)
    monkeypatch.setattr(boosting, "_STOPPING_ROWS", 500)

    def fitted(threads):
        return boosting.cross_fit(features, label, rows, {"num_threads": threads}, 60, 0)

    one, two = (boosting.held_out(fitted(each), features, rows.fold)[:, 0] for each in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert np.abs(one - label).mean() < 0.2 * label.std()
    assert (
        800 < fitted(1)[0].dump_model()["tree_info"][0]["tree_structure"]["internal_count"] < 1_200
    )


@pytest.mark.parametrize(
    ("objective", "classes"),
    [("l2", 1), ("poisson", 1), ("gamma", 1), ("binary", 1), ("multiclass", 3)],
)
def test_trees_summed_in_passes_answer_as_lightgbm_does(objective, classes):
    inputs = np.random.default_rng(0).random((300, 3))
    target = (inputs[:, 0] * 3).astype(int) if classes > 1 else (inputs[:, 0] > 0.5) + 0.0
    parameters = {"objective": objective, "num_class": classes, "learning_rate": 0.01}
    model = boosting.fit(inputs, target + (objective == "gamma"), parameters, 230, seed=0)
    assert model.current_iteration() > 100
    found = boosting.BoostedTrees(model, objective).predict(inputs)
    np.testing.assert_allclose(found, model.predict(inputs), rtol=1e-12)
