"""Every kind of stored member answers alike before and after it is saved, under every loss."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

from personas.config_loading import load_settings
from personas.embedding.training_data import InMemory
from personas.ensemble.baselines import baseline_names, fit_baselines
from personas.features.blocks import Blocks
from personas.methods import method_for
from personas.pool import members
from personas.pool.labelled import PoolRows
from personas.store import archive, stored_names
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
    settings = load_settings(
        read_config("quick"), ["evaluate.rivals=true"], {"loss": request.param}
    )
    return method_for(settings, ("a", "b", "c") if settings.has_classes else ())


@pytest.fixture
def rows(method):
    label = COUNTS.clip(max=2) if method.settings.has_classes else COUNTS
    return PoolRows(FEATURES, label, np.arange(240) % 3, BLOCKS, 0)


def test_every_name_that_was_ever_stored_is_still_read():
    """The file lists them. A new class or field is added to it, and nothing leaves it."""
    stored = json.loads(Path(__file__).with_name("stored_names.json").read_text())
    today = {}
    for name, kind in stored_names.KINDS.items():
        own = getattr(kind.cls, "model_fields", None) or inspect.signature(kind.cls).parameters
        today[name] = {kind.field_names.get(each, each) for each in own} | set(kind.retired)
    assert today == {name: set(names.split()) for name, names in stored.items()}


def test_the_pool_and_the_baselines(method, rows):
    settings, task = method.settings, method.task
    points = {each.algorithm: each for each in members.to_fit(settings, {})}
    pool = [each.fit(rows, task).model for each in points.values()]
    predictions = np.stack([each.predict(FEATURES) for each in pool], axis=1)
    assert len(pool) == 8
    again = np.stack([each.predict(FEATURES) for each in reloaded(pool)], axis=1)
    np.testing.assert_allclose(again, predictions, rtol=1e-9)

    train = examples(FEATURES, predictions, rows.label, task)
    data, single_best = InMemory(train, None, settings, task.formula), task.single_best(train)
    baselines = fit_baselines(
        baseline_names(settings, task), data, train, rows[:0], single_best, settings, task
    )
    for name, baseline in reloaded(baselines).items():
        before, after = (
            each.answer(FEATURES, predictions).on(train).predicted(train)
            for each in (baselines[name], baseline)
        )
        np.testing.assert_allclose(after, before, rtol=1e-9)
