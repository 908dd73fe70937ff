"""Tabulate the exact Shapley values of oblivious trees.

Such a tree asks every row the same few questions, so a row's values depend only on its leaf. They
can be worked out once for each leaf, and explaining a row then costs no more than predicting it.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Self

import numpy as np

from personas.pool.oblivious import ObliviousTrees

_CHUNK_CELLS = 4_000_000


@dataclass(frozen=True)
class ShapleyTables:
    """Hold, for each leaf, what each level of its tree adds to the player that it asks about.

    A player is one of the user's columns, which may have several inputs.
    """

    trees: ObliviousTrees
    players: np.ndarray  # of each input
    tables: np.ndarray  # (outputs, trees, leaves, depth)

    @classmethod
    def of(
        cls,
        trees: ObliviousTrees,
        players: np.ndarray,
        background: np.ndarray,
        fewest_rows: int = 1,
    ) -> Self:
        """Tabulate the Shapley values of each tree's leaves.

        A player that is absent takes the values of the `background` rows, each in turn.

        A leaf that fewer than `fewest_rows` of them reach counts as reached by none.
        """
        (count, depth), reached = trees.feature.shape, trees.reached(background)
        tables = np.zeros((trees.leaves.shape[2], count, 2**depth, depth), np.float32)
        for at, (leaves, inputs) in enumerate(zip(trees.leaves, trees.feature, strict=True)):
            rows = np.bincount(reached[:, at], minlength=2**depth)
            shares = rows * (rows >= fewest_rows) / (rows[rows >= fewest_rows].sum() or 1)
            means = leaves.T[:, _mixed_leaves(depth)] @ shares  # by output, leaf and coalition
            own = players[inputs].tolist()
            tables[:, at] = means @ _weights(tuple(map(own.index, own)))
        return cls(trees, players, tables)

    def values(self, inputs: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return (rows, players), for each row's own `output`."""
        asked = self.players[self.trees.feature].ravel()
        order, (present, sizes) = asked.argsort(kind="stable"), np.unique(asked, return_counts=True)
        values, trees = (
            np.zeros((len(inputs), self.players.max() + 1)),
            np.arange(len(self.trees.leaves)),
        )
        step = _CHUNK_CELLS // len(asked) + 1
        for rows in (slice(at, at + step) for at in range(0, len(inputs), step)):
            parts = self.tables[output[rows, None], trees, self.trees.reached(inputs[rows])]
            # Unlike a product of matrices, this adds up each row in one order, whatever its batch.
            by_player = parts.reshape(len(parts), -1)[:, order]
            values[rows, present] = np.add.reduceat(by_player, sizes.cumsum() - sizes, 1, float)
        return values


@cache
def _mixed_leaves(depth: int) -> np.ndarray:
    """Return the leaf of a row that answers a coalition's levels itself, and the rest as another.

    The axes are the row's own leaf, the coalition as a mask of levels, and the other row's leaf.
    """
    own, coalition, other = np.ix_(*[np.arange(2**depth)] * 3)
    return np.asarray(own & coalition | other & ~coalition)


@cache
def _weights(first_levels: tuple[int, ...]) -> np.ndarray:
    """Return Shapley's weight of each coalition for each player, as (coalitions, levels).

    `first_levels` has, for each level, the first level that asks about the same player. That level
    gets the player's whole value.
    """
    masks = dict.fromkeys(first_levels, 0)
    for level, first in enumerate(first_levels):
        masks[first] |= 1 << level
    count, weights = len(masks), np.zeros((2 ** len(first_levels), len(first_levels)))
    for joined in product((0, 1), repeat=count):
        coalition = int(np.dot(joined, list(masks.values())))
        for first, is_in in zip(masks, joined, strict=True):
            weight = 1 / (count * math.comb(count - 1, sum(joined) - is_in))
            weights[coalition, first] = weight if is_in else -weight
    return weights
