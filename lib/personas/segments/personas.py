"""Hold personas as a model holds them: the way from a row to its group, and each group in words."""

from dataclasses import dataclass, field, replace

import numpy as np

from personas.features.decoding import Decoder
from personas.features.level_orders import LevelOrders, in_order
from personas.neighbours.index import Neighbours
from personas.neighbours.neighbourhoods import Neighbourhoods
from personas.neighbours.space import Space
from personas.pool.forest import Forest
from personas.segments.descriptions import (
    Description,
    Topic,
    best_clause,
    of_leaves,
    readable_columns,
)
from personas.segments.leaves import Leaves
from personas.tasks.examples import Examples

_DESCRIBED_ROWS = 5_000


@dataclass(frozen=True)
class Profiler:
    """Compute rows' profiles.

    A row's profile says how near to the best each algorithm comes among its neighbours.
    """

    k: int
    cushion: float  # it keeps errors that are all tiny from seeming far apart

    def mean_errors(self, neighbours: Neighbours, errors: np.ndarray) -> np.ndarray:
        return np.asarray(errors[neighbours.positions[:, : self.k]].mean(axis=1, dtype=float))

    def of(self, errors: np.ndarray) -> np.ndarray:
        """Turn errors into profiles, in which a row's best has 1."""
        cushioned = errors + self.cushion
        return np.asarray(cushioned.min(axis=1, keepdims=True) / cushioned)


@dataclass(frozen=True)
class Personas:
    """Assign rows to personas, which are ordered from the largest down.

    A row belongs to the nearest of the `centres`.

    It is placed among them by a tree on its features, or else by its embedding. Format 2 had a
    `profiler`, and placed it by its profile.
    """

    profiler: Profiler | None
    centres: np.ndarray
    best: np.ndarray  # the position of each persona's best algorithm
    from_features: Forest | None = None
    owners: np.ndarray | None = None  # each centre's persona, where some have several
    descriptions: tuple[Description | Topic, ...] = ()  # format 2 kept them only in the run
    usable: tuple[int, ...] = ()  # the algorithms that someone might use, if not all
    weights: np.ndarray | None = None  # by persona and member, of the ensemble that suits it best
    level_orders: LevelOrders = field(
        default_factory=dict
    )  # in which the tree sees large categories

    def assign(self, near: Neighbourhoods) -> np.ndarray:
        if not self.profiler:
            return self.of(near.features, near.placed.embedding)
        errors = self.profiler.mean_errors(near.neighbours, near.indexed.errors)
        return self.of(near.features, self.profiler.of(errors))

    def of(self, features: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self.from_features:
            points = self.from_features.predict(in_order(features, self.level_orders))
        nearest = np.square(points[:, None] - self.centres).sum(axis=2).argmin(axis=1)
        return np.asarray(nearest if self.owners is None else self.owners[nearest], np.int32)

    def leaves(self, features: np.ndarray) -> Leaves:
        """Return the tree, with these rows by which to judge its rules."""
        assert self.from_features
        return Leaves(self.from_features, in_order(features, self.level_orders))

    def described(self, train: Examples, space: Space, decoder: Decoder) -> "Personas":
        numbers, known = range(len(self.best)), train[:_DESCRIBED_ROWS]
        if self.from_features:
            owned = [np.flatnonzero(np.equal(np.asarray(self.owners), at)) for at in numbers]
            found = of_leaves(self.leaves(train.features), train.features, owned, decoder)
        else:
            persona = self.of(
                known.features, space.place(known.features, known.predictions).embedding
            )
            clauses = (
                best_clause(known.features, persona == at, decoder, readable_columns(decoder))
                for at in numbers
            )
            found = [Description((each,)) for each in clauses]
        return replace(self, descriptions=tuple(found))
