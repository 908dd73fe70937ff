"""One contract for every method. With errors planted by persona, each must near the oracle."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from personas.config_loading import load_settings
from personas.embedding.training_data import InMemory
from personas.evaluation.tallies import tallies
from personas.methods import METHODS
from personas.methods.fitting import fit
from personas.segments.clusters import find_personas
from personas.store import archive
from personas.tasks.examples import Validation
from personas.tasks.task import Classification
from support import THREE_CLASSES, planted_classifiers, planted_experts

EVERY = [(task, method) for task, methods in METHODS.items() for method in methods.values()]


@pytest.fixture(
    scope="module", params=EVERY, ids=lambda pair: f"{pair[0].__name__}-{pair[1].__name__}"
)
def method(request):
    task, kind = request.param
    settings = load_settings("train: {min_steps: 160, anchor_rounds: 100}")
    return kind(THREE_CLASSES if task is Classification else task(), settings)


def planted(method, rows, seed):
    return (planted_classifiers if method.task == THREE_CLASSES else planted_experts)(rows, seed)


@pytest.fixture(scope="module")
def selector(method):
    train, held = planted(method, 3_000, 0), planted(method, 600, 2)
    data = InMemory(
        train, Validation(held, held.block % 2 == 1), method.settings, method.task.formula
    )
    selector = fit(method, data).selector
    found = find_personas(selector, train, held, [0, 1, 2, 3], np.ones(3, bool), 0)
    return replace(selector, personas=found)


def decide(method, selector, rows=2_000):
    test = planted(method, 2_000, 1)[:rows]
    return selector.decide(test.features, test.predictions)


def test_it_nears_the_oracle_and_finds_the_personas(method, selector):
    selection, test = decide(method, selector), planted(method, 2_000, 1)
    single_best, oracle = test.errors.mean(axis=0).min(), test.errors.min(axis=1).mean()
    assert (single_best - test.errors_by(selection.ranking).mean()) / (single_best - oracle) > 0.9
    assert len(selector.personas.best) == 3
    assert selector.decision.serves in ("personas", "blend")
    assert adjusted_rand_score((3 * test.features[:, 0]).astype(int), selection.persona) > 0.8


def test_in_a_tie_the_oracle_takes_what_is_better_overall(method, selector):
    rows, order = planted(method, 50, 1), sorted(selector.policy.overall_ranking, reverse=True)
    tied = replace(rows, errors=np.ones_like(rows.errors))
    last_is_best = selector.policy.but(overall_ranking=order)
    tables = tallies(replace(selector, policy=last_is_best), tied, {}, [], list(map(str, order)))
    oracle = next(each for each in tables if each["selector"][0] == "oracle")
    assert oracle[f"picks{order[0]}"].sum() == 50


def test_a_row_is_decided_alike_alone_and_in_a_batch(method, selector):
    together, alone = (decide(method, selector, rows) for rows in (50, 1))
    for name, value in vars(alone).items():
        np.testing.assert_equal(value, None if value is None else vars(together)[name][:1])


def test_it_is_stored_without_a_pickle_and_decides_as_before(method, selector):
    archive.pack(selector, files := {})
    assert not [name for name in files if name.endswith(".pkl")]
    stored = archive.loads(archive.dumps(selector))
    np.testing.assert_equal(vars(decide(method, stored)), vars(decide(method, selector)))
