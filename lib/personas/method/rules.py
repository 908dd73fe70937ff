"""Turn a row's neighbours into a choice of algorithm, and into a sample of likely labels."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from personas.config import Rule
from personas.method.index import Neighbours

_ANCHOR_SHARE = 0.55


@dataclass(frozen=True)
class Memory:
    """What is known of each indexed row, in the index's order."""

    errors: np.ndarray
    leftover: np.ndarray
    keys: np.ndarray | None = None  # a hash of each row's id


def rank(
    rule: Rule,
    neighbours: Neighbours,
    memory: Memory,
    expected: np.ndarray,
    penalties: np.ndarray | float = 0,
) -> np.ndarray:
    """The algorithms' positions for each row, from the one that `rule` likes best."""
    if rule == "vote":
        return vote(memory.errors[neighbours.positions])
    errors = expected_errors(rule, neighbours, memory, expected)
    return np.argsort(errors + penalties, axis=1, kind="stable")


def expected_errors(
    rule: Rule, neighbours: Neighbours, memory: Memory, expected: np.ndarray
) -> np.ndarray:
    """`expected` is the anchor's estimate: of signed residuals, or of regrets."""
    if "replay" in rule:
        errors = np.abs(expected[:, None, :] + memory.leftover[neighbours.positions])
    else:
        errors = memory.errors[neighbours.positions]
    means: np.ndarray = (weights(rule, neighbours)[:, None, :] @ errors)[:, 0]
    return means + _ANCHOR_SHARE * (expected - means) if rule == "weighted_anchor" else means


def vote(errors: np.ndarray) -> np.ndarray:
    """The algorithms by how often they are best among the neighbours (Tyrrell et al., 2020).

    A tie goes to the most second places, then third, and so on, and last to the pool's order.
    `errors` is (rows, neighbours, algorithms); equal errors share the better place.
    """
    # Whoever has more of the better places has the smaller list of places, once it is sorted.
    places = np.sort(rankdata(errors, "min", axis=2).astype(np.int32), axis=1)
    return np.lexsort(places.swapaxes(0, 1)[::-1])


def weights(rule: Rule, neighbours: Neighbours) -> np.ndarray:
    """Equal, or by inverse squared distance. Each row's add up to 1."""
    squared = neighbours.distances.astype(np.float64)
    if "weighted" in rule:
        # The floor keeps one exact twin from silencing every other neighbour.
        raw = 1 / (squared + 0.01 * squared[:, -1:] + 1e-30)
    else:
        raw = np.ones_like(squared)
    return raw / raw.sum(axis=1, keepdims=True)


def replayed_quantiles(
    rule: Rule, neighbours: Neighbours, memory: Memory, levels: list[float]
) -> np.ndarray:
    """Quantiles of the neighbours' leftovers, one row of the result for each level."""
    sample = memory.leftover[neighbours.positions, 0]
    order = sample.argsort(axis=1, kind="stable")
    sample = np.take_along_axis(sample, order, axis=1)
    share = np.take_along_axis(weights(rule, neighbours), order, axis=1).cumsum(axis=1)
    rows = np.arange(len(sample))
    return np.array([sample[rows, (share >= level - 1e-9).argmax(axis=1)] for level in levels])
