from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from personas.segments.cards import Cards
from personas.segments.clusters import Embedded, by_columns, confirmed, merge_alike
from personas.segments.leaves import Leaves
from personas.segments.personas import Personas
from personas.segments.traits import Group
from personas.tasks.examples import SingleBest
from personas.tasks.task import Regression
from support import examples


def rows_of(kinds, count, seed):
    """A kind is the spread of each algorithm's errors, and then their common bias."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(len(kinds), size=count)
    *spreads, bias = np.array(kinds, float)[kind].T
    predictions = rng.normal(bias, spreads).T
    features = np.column_stack([rng.random(count), kind]).astype(np.float32)
    return Embedded(examples(features, predictions, np.zeros(count)), features), kind


@pytest.mark.parametrize(
    ("kinds", "best"),
    [
        pytest.param([[1, 3, 3, 0], [3, 1, 3, 0], [3, 3, 1, 0]], [0, 1, 2], id="three winners"),
        pytest.param([[1, 1.5, 6, 0], [1, 6, 1.5, 0]], [0, 0], id="others fail"),
        pytest.param([[1, 2, 3, 0], [2, 4, 6, 0]], [0, 0], id="larger errors"),
        pytest.param([[1, 2, 3, 0.5], [1, 2, 3, -0.5]], [0, 0], id="bias"),
        pytest.param([[1, 2, 3, 0], [1.05, 2.1, 3, 0]], [0], id="nothing to act on"),
        *(pytest.param([[1, 1, 1, 0]] * n, None, id="noise") for n in range(1, 6)),
    ],
)
def test_as_many_personas_as_actions(kinds, best):
    (train, _), (held, kind) = rows_of(kinds, 3_000, 0), rows_of(kinds, 4_000, 1)
    profiles = np.column_stack([np.log(train.rows.errors + 0.3), train.rows.predictions[:, 0]])
    groups = by_columns(train.rows.features, profiles, [0, 1], seed=0)
    found = merge_alike(groups, train, held, Regression(), SingleBest(0, 0.8))
    assert len(groups.centres) > len(found.best) == len(best or [0])
    if len(found.best) > 1:
        assert sorted(found.best) == best
        assert adjusted_rand_score(kind, found.of(held.rows.features, held.embedding)) > 0.99


def test_a_winner_that_loses_on_validation_rows_gives_way_to_the_single_best():
    validation, _ = rows_of([[1, 3, 3, 0], [3, 3, 1, 0]], 400, 0)
    by_kind = Personas(None, np.array([[0.5, 0], [0.5, 1], [0.5, 9]]), best=np.array([1, 2, 1]))
    assert confirmed(by_kind, validation, SingleBest(0, 1)).best.tolist() == [0, 2, 1]


def test_a_card_says_how_it_differs_in_the_labels_units():
    noise = np.random.default_rng(0).normal(1, 0.01, (2, 20, 4))
    groups = [Group(each) for each in 10 * noise * [[[1, 1, 200, 800]], [[1, 0, 100, 100]]]]
    cards = Cards(
        groups,
        ["tree", "line"],
        [0, 1],
        SingleBest(0, 150),
        Regression(),
        list("abcdefghijklmnopqrst"),
    )
    card = cards.figures(0, best=0)
    assert card["holds"]
    assert card["bias"] == pytest.approx(-150, rel=0.02)
    assert card["by_period"]["c"] == pytest.approx(200, rel=0.05)
    for words in (
        "line fails here",
        "Errors are larger here, with tree's MAE at 20",
        "too low here",
    ):
        assert words in card["differs"]
    assert "line" not in replace(cards, usable=[0]).figures(0, best=0)["differs"]


def test_an_algorithm_that_nobody_would_use_makes_no_persona():
    kinds = [[1, 1.2, 4, 0], [1, 1.2, 12, 0]]
    (train, _), (held, _) = rows_of(kinds, 3_000, 0), rows_of(kinds, 4_000, 1)
    groups = by_columns(train.rows.features, np.log(train.rows.errors + 0.3), [0, 1], seed=0)
    counts = [
        len(
            merge_alike(
                replace(groups, usable=each), train, held, Regression(), SingleBest(0, 1)
            ).best
        )
        for each in ((0, 1, 2), (0, 1))
    ]
    assert counts == [2, 1]


def test_only_one_persona_goes_without_a_rule_of_its_own():
    kinds = [[1, 3, 3, 0], [3, 1, 3, 0]] * 2
    (train, _), (held, _) = rows_of(kinds, 3_000, 0), rows_of(kinds, 4_000, 1)
    groups = by_columns(train.rows.features, np.log(train.rows.errors + 0.3), [1], seed=0)
    found = merge_alike(groups, train, held, Regression(), SingleBest(0, 1))
    leaves = Leaves(found.from_features, train.rows.features)
    ruled = [leaves.has_rule(np.flatnonzero(found.owners == at)) for at in range(len(found.best))]
    assert ruled == [False, True, True]
