import numpy as np
import pytest

from personas.neighbours.index import Neighbours
from personas.neighbours.neighbourhoods import IndexedRows, OfNumbers
from personas.neighbours.policy import Policy
from personas.neighbours.rules import NeighbourRule, vote
from personas.neighbours.space import Placed
from personas.tasks.losses import AbsoluteError


def one_row(distances, indexed, expected, predictions=None):
    found = Neighbours(np.arange(len(distances))[None], np.array([distances], np.float32))
    placed = Placed(np.zeros((1, 1)), expected)
    return OfNumbers(placed.embedding, predictions, placed, found, indexed, AbsoluteError())


def by(rule, penalties=(0,)):
    return NeighbourRule(rule=rule, k=9), Policy(widest_k=9, penalties=penalties)


@pytest.mark.parametrize(
    ("errors", "winner"),
    [
        ([[1, 2, 3], [1, 3, 2], [9, 1, 2]], 0),
        # One first place each for 0 and 1. 1 has a second place; 2 has too, but is out already.
        ([[1, 2, 3], [3, 1, 2]], 1),
        # 0 and 1 are level on firsts and seconds, and 1 has a third place.
        ([[1, 3, 2, 4], [4, 1, 2, 3]], 1),
        ([[5, 5, 5]], 0),
        # An equal error is a first place for both.
        ([[1, 1, 2], [3, 1, 2], [2, 3, 1]], 1),
    ],
)
def test_the_vote_and_its_tie_break(errors, winner):
    assert vote(np.array([errors]))[0, 0] == winner


def test_the_rules_differ_where_they_should():
    # 0 wins most often, 1 is best on average, and 2 is best on the nearest row.
    errors = np.array([[2, 1, 0], [0, 1, 9], [0, 1, 9], [9, 1, 9]], float)
    near = one_row([0, 9, 9, 9], IndexedRows(errors, errors), errors[:1])
    assert [near.ranking(*by(rule))[0, 0] for rule in ("vote", "mean_error", "weighted")] == [
        0,
        1,
        2,
    ]


def test_a_replay_picks_the_prediction_nearest_the_likely_labels():
    predictions = np.array([[10.0, 13, 20]])
    indexed = IndexedRows(np.zeros((3, 3)), residual=np.array([[2.0], [3], [4]]))
    near = one_row([0, 5, 5], indexed, 10 - predictions, predictions)
    assert near.ranking(*by("replay")).tolist() == [[1, 0, 2]]
    assert [near.blend(*by(rule))[0] for rule in ("replay", "weighted_replay")] == [13, 12]


def test_a_penalty_buys_a_cheaper_algorithm():
    near = one_row([1], IndexedRows(np.array([[1.0, 1.2]]), np.zeros((1, 2))), np.zeros((1, 2)))
    assert [near.ranking(*by("mean_error", (cost, 0)))[0, 0] for cost in (0.1, 0.3)] == [0, 1]


def test_the_vote_ranks_as_counting_every_place_would():
    errors = np.random.default_rng(0).integers(0, 4, (200, 5, 6))
    places = (errors[..., None, :] < errors[..., None]).sum(axis=-1)
    counts = [-(places == place).sum(axis=1) for place in range(6)]
    np.testing.assert_array_equal(vote(errors), np.lexsort(counts[::-1]))


def test_a_heavy_neighbour_counts_as_that_many():
    indexed = IndexedRows(np.zeros((3, 1)), np.array([[2.0], [3], [4]]), np.array([1, 1, 3]))
    near = one_row([1, 1, 1], indexed, np.zeros((1, 1)), np.zeros((1, 1)))
    assert near.blend(*by("replay")) == 4


def test_without_a_base_model_a_regret_is_the_neighbours_own():
    near = one_row([1], IndexedRows(np.array([[10.0, 20]]), np.zeros((1, 1))), np.zeros((1, 1)))
    assert near.expected_errors(*by("weighted_anchor")).tolist() == [[10, 20]]
