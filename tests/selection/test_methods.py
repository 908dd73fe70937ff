"""One contract for every method. With errors planted by persona, each must near the oracle."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from personas.config_loading import load_settings
from personas.selection.methods import METHODS
from personas.selection.rules import IndexedRows
from personas.selection.training_data import InMemory
from personas.store import archive
from personas.tasks.examples import Validation
from support import planted_experts

EVERY = [(task, method) for task, methods in METHODS.items() for method in methods.values()]
TRAIN, HELD, TEST = planted_experts(3_000), planted_experts(600, 2), planted_experts(2_000, 1)


@pytest.fixture(scope="module", params=EVERY, ids=lambda pair: pair[1].__name__)
def method(request):
    task, kind = request.param
    return kind(task(), load_settings("train: {min_steps: 400, anchor_rounds: 40}"))


@pytest.fixture(scope="module")
def selector(method):
    rows = np.arange(len(HELD))
    data = InMemory(TRAIN, Validation(HELD, rows % 2 == 1), method.settings, method.task.formula)
    space, _ = method.fit_space(data)
    embeddings, *indexed = space.entries(TRAIN)
    return method.fit_selector(data, space, embeddings, IndexedRows(*indexed), persona_rows=TRAIN)[
        0
    ]


def decide(method, selector, rows=TEST):
    return selector.decide(rows.features, rows.predictions if method.sees_predictions else None)


def test_it_nears_the_oracle_and_finds_the_personas(method, selector):
    selection = decide(method, selector)
    ours = TEST.errors[np.arange(len(TEST)), selection.ranking[:, 0]].mean()
    single_best, oracle = TEST.errors.mean(axis=0).min(), TEST.errors.min(axis=1).mean()
    assert (single_best - ours) / (single_best - oracle) > 0.9
    assert len(selector.personas.best) == 3
    assert adjusted_rand_score(TEST.errors.argmin(axis=1), selection.persona) > 0.8


def test_a_row_is_decided_alike_alone_and_in_a_batch(method, selector):
    together, alone = (decide(method, selector, TEST[:rows]) for rows in (50, 1))
    for name, value in vars(alone).items():
        np.testing.assert_equal(value, None if value is None else vars(together)[name][:1])


def test_it_is_stored_without_a_pickle_and_decides_as_before(method, selector):
    archive.pack(selector, files := {})
    assert not [name for name in files if name.endswith(".pkl")]
    stored = archive.loads(archive.dumps(selector))
    np.testing.assert_equal(vars(decide(method, stored)), vars(decide(method, selector)))
