"""One contract for all eight."""

import numpy as np
import pandas as pd
import pytest

from personas.config_loading import load_settings
from personas.features.blocks import Blocks
from personas.pool.algorithms import Pool, PoolRows, candidates
from personas.pool.preparation import Preparation
from personas.pool.regressors import RECIPES
from personas.store import archive
from personas.tasks.losses import AbsoluteError
from support import ROOT

GRIDS = load_settings((ROOT / "conf/quick.yaml").read_text()).pool.grids


def rows(count):
    rng = np.random.default_rng(0)
    x, level = rng.random(count), rng.integers(4, size=count)
    label = 1e6 + 1e4 * (x + np.array([0, 2, -1, 1])[level])
    features = np.column_stack([x, level / 4, np.where(x < 0.1, -1, rng.random(count))])
    return PoolRows(
        features.astype(np.float32), label, np.arange(count) % 3, Blocks((0, 2), (), {1: 4}), seed=0
    )


@pytest.mark.parametrize("name", RECIPES)
def test_contract(name):
    pool_rows, [candidate] = rows(900), candidates([name], GRIDS)
    _, r2 = pool_rows.trial(candidate, 0, AbsoluteError())
    assert r2 > 0.9

    odd = np.array([[-1, -1, -1], [1.5, 1, -0.5], [0.5, 0.25, 0.5]], np.float32)
    model = pool_rows.fit(candidate)
    predicted = model.predict(odd)
    assert np.isfinite(predicted).all()
    np.testing.assert_array_equal(pool_rows.fit(candidate).predict(odd), predicted)
    np.testing.assert_allclose(model.predict(odd[2:]), predicted[2:], rtol=1e-12)
    assert b"personas." not in archive.dumps(model)
    assert np.isfinite(rows(18).trial(candidate, 0, AbsoluteError())[0])


def test_shared_preprocessing_runs_once_and_changes_no_prediction(monkeypatch):
    pool_rows = rows(300)
    models = {point.algorithm: pool_rows.fit(point) for point in candidates(RECIPES, GRIDS)}
    models["other rows"] = pool_rows.fit(candidates(["lasso"], GRIDS)[0], without_fold=0)
    pool = Pool({name: archive.loads(archive.dumps(model)) for name, model in models.items()})
    alone = np.column_stack([model.predict(pool_rows.features) for model in models.values()])

    calls, transform = [], Preparation.transform
    monkeypatch.setattr(
        Preparation, "transform", lambda *given: calls.append(1) or transform(*given)
    )
    np.testing.assert_array_equal(pool.predict(pool_rows.features, pd.DataFrame()), alone)
    assert len(calls) == 3  # for the trees, for the others, and for the one of other rows


def test_level_means_hide_a_rows_own_label():
    label = np.random.default_rng(0).normal(size=600)
    features = (np.arange(600) // 2 / 300)[:, None]
    means = Preparation.fit(features, label, {0: 300}, is_tree=True)[1][:, 1]
    assert abs(np.corrcoef(means, label)[0, 1]) < 0.15


def test_only_the_chosen_regressor_sees_a_row_and_nan_passes_it_on():
    class Spy:
        def __init__(self, fails_on):
            self.seen, self.fails_on = [], fails_on

        def predict(self, features):
            self.seen += features[:, 0].tolist()
            return np.where(features[:, 0] == self.fails_on, np.nan, features[:, 0] * 10)

    pool = Pool({"a": Spy(None), "b": Spy(3), "c": Spy(None)})
    ranking, features = np.array([[1, 0, 2], [0, 1, 2], [1, 2, 0]]), np.array([[1.0], [2], [3]])
    choice, predicted = pool.first_answer(ranking, features, pd.DataFrame(index=range(3)), None)
    assert (choice.tolist(), predicted.tolist()) == ([1, 0, 2], [10, 20, 30])
    assert [model.seen for model in pool.models.values()] == [[2], [1, 3], [3]]
