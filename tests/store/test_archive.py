"""Every kind of stored member answers alike before and after it is saved, under every loss."""

from dataclasses import replace

import numpy as np
import pytest

from personas.analysis.rivals import fit_rivals
from personas.analysis.tuned_boosting import Rows, TunedBoosting, _Search
from personas.config_loading import load_settings
from personas.features.blocks import Blocks
from personas.pool import members
from personas.pool.labelled import PoolRows
from personas.pool.oblivious import ObliviousTrees
from personas.selection.methods import method_for
from personas.selection.training_data import InMemory
from personas.store import archive
from personas.store.settings_files import read_config
from personas.tasks.losses import LOSSES
from support import examples

RNG = np.random.default_rng(0)
FEATURES = RNG.random((240, 3), np.float32)
COUNTS = RNG.poisson(np.exp(2 * FEATURES[:, 0] - 1)).astype(float)
BLOCKS = Blocks((0, 1, 2))


def reloaded(value):
    return archive.loads(archive.dumps(value))


@pytest.fixture(params=[name.replace("quantile", "quantile:0.9") for name in LOSSES])
def method(request):
    settings = load_settings(read_config("quick"), flags={"loss": request.param})
    return method_for(settings, ("a", "b", "c") if settings.has_classes else ())


@pytest.fixture
def rows(method):
    label = COUNTS.clip(max=2) if method.settings.has_classes else COUNTS
    return PoolRows(FEATURES, label, np.arange(240) % 3, BLOCKS, 0)


def test_the_pool_and_the_rivals(method, rows):
    settings, task = method.settings, method.task
    points = {each.algorithm: each for each in members.to_fit(settings, {})}
    small = {"iterations": 30}
    points["catboost"] = replace(points["catboost"], parameters=small)
    pool = [each.fit(rows, task) for each in points.values()]
    predictions = np.stack([each.predict(FEATURES) for each in pool], axis=1)
    assert len(pool) == 8
    again = np.stack([each.predict(FEATURES) for each in reloaded(pool)], axis=1)
    np.testing.assert_allclose(again, predictions, rtol=1e-9)

    train = examples(FEATURES, predictions, rows.label, task)
    data, baseline = InMemory(train, None, settings, task.formula), task.baseline(train)
    rivals = fit_rivals(data, train, rows[:0], baseline, small, settings, task)
    for name, rival in reloaded(rivals).items():
        before = rivals[name].answer(FEATURES, predictions)
        np.testing.assert_allclose(rival.answer(FEATURES, predictions), before, rtol=1e-9)


def test_each_boosted_model_that_the_search_may_keep(method, rows):
    classes = len(getattr(method.task, "classes", ()))
    empty = TunedBoosting(None, BLOCKS, known=np.arange(3) if classes else None, classes=classes)
    taught = Rows(empty._table(FEATURES), rows.label, np.ones(len(rows)))
    for fit in _Search(taught, [], method.task.loss, classes, 20, 0).fits():
        rival = replace(empty, model=fit(taught))
        np.testing.assert_allclose(reloaded(rival).answer(FEATURES), rival.answer(FEATURES))


def test_a_model_with_a_link_is_not_taken_for_a_sum_of_leaves():
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(5, loss_function="Poisson", verbose=False, allow_writing_files=False)
    assert ObliviousTrees.of(model.fit(FEATURES, COUNTS)) is None
