"""Tell which sets of a small tree's leaves can be described by one rule."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from personas.pool.forest import Forest

Bounds = dict[int, tuple[float, float]]  # by feature: above the first, and at most the second

_LEAST_PRECISION = 0.95


@dataclass(frozen=True)
class Leaves:
    """Hold one tree, and some rows by which to judge a rule."""

    tree: Forest
    features: np.ndarray

    def rule(self, leaves: Iterable[int]) -> Bounds | None:
        """Return the tightest bounds round these leaves, unless those take in many other rows."""
        first, *others = paths = [self._paths[each] for each in leaves]
        hull = {
            at: (min(path[at][0] for path in paths), max(path[at][1] for path in paths))
            for at in first
            if all(at in path for path in others)
        }
        own = sum(map(self._rows_within, paths))
        hull = {at: ends for at, ends in hull.items() if np.isfinite(ends).any()}
        needed = (_LEAST_PRECISION if hull else 1) * self._rows_within(hull)
        return hull if own >= needed else None

    def as_rules(self, leaves: Iterable[int]) -> list[tuple[int, ...]]:
        """Divide these leaves into few sets that each have a rule."""
        parts: list[tuple[int, ...]] = [(each,) for each in leaves]
        while joinable := [(a, b) for a, b in combinations(parts, 2) if self.has_rule(a + b)]:
            one, other = joinable[0]
            parts = [one + other, *(each for each in parts if each not in (one, other))]
        return parts

    def has_rule(self, leaves: Iterable[int]) -> bool:
        return self.rule(leaves) is not None

    @cached_property
    def _paths(self) -> dict[int, Bounds]:
        def walk(node: int, bounds: Bounds) -> Iterator[tuple[int, Bounds]]:
            if node < 0:
                yield ~node, bounds
                return
            at, cut = int(self.tree.feature[node]), self.tree.threshold[node]
            low, high = bounds.get(at, (-np.inf, np.inf))
            yield from walk(self.tree.children[node, 0], bounds | {at: (low, cut)})
            yield from walk(self.tree.children[node, 1], bounds | {at: (cut, high)})

        return dict(walk(self.tree.roots[0], {}))

    def _rows_within(self, bounds: Bounds) -> int:
        inside = np.ones(len(self.features), bool)
        for at, (low, high) in bounds.items():
            inside &= (low < self.features[:, at]) & (self.features[:, at] <= high)
        return int(inside.sum())
