import numpy as np
import pytest

from personas.method.index import Neighbours
from personas.method.rules import Memory, rank, replayed_quantiles, vote


def neighbours(*distances):
    return Neighbours(np.arange(len(distances))[None], np.array([distances], np.float32))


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
    memory, near = Memory(errors, errors), neighbours(0, 9, 9, 9)
    picks = [
        rank(rule, near, memory, errors[:1])[0, 0] for rule in ("vote", "mean_error", "weighted")
    ]
    assert picks == [0, 1, 2]


def test_a_replay_picks_the_prediction_nearest_the_likely_labels():
    predictions = np.array([[10.0, 13, 20]])
    memory = Memory(np.zeros((3, 3)), leftover=np.array([[2.0], [3], [4]]))
    assert rank("replay", neighbours(1, 1, 1), memory, 10 - predictions).tolist() == [[1, 0, 2]]


def test_a_penalty_buys_a_cheaper_algorithm():
    memory = Memory(np.array([[1.0, 1.2]]), np.zeros((1, 2)))
    picks = [
        rank("mean_error", neighbours(1), memory, memory.leftover, np.array([cost, 0]))[0, 0]
        for cost in (0.1, 0.3)
    ]
    assert picks == [0, 1]


def test_quantiles_follow_the_weights():
    memory, near = Memory(np.zeros((3, 2)), np.array([[30.0], [10], [20]])), neighbours(0, 5, 5)
    assert replayed_quantiles("replay", near, memory, [0.1, 0.5, 0.9]).T.tolist() == [[10, 20, 30]]
    assert replayed_quantiles("weighted_replay", near, memory, [0.5]).tolist() == [[30]]


def test_the_vote_ranks_as_counting_every_place_would():
    errors = np.random.default_rng(0).integers(0, 4, (200, 5, 6))
    places = (errors[..., None, :] < errors[..., None]).sum(axis=-1)
    counts = [-(places == place).sum(axis=1) for place in range(6)]
    np.testing.assert_array_equal(vote(errors), np.lexsort(counts[::-1]))
