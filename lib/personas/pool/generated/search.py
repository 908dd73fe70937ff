"""Choose features to generate, much as TabPrep does.

A few hundred candidates are drawn at random, and a column that tells more of the label is drawn
more often. Quick boosted trees then use some of them, and only those with most gain are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from personas.pool import boosting
from personas.pool.generated.crosses import Cross
from personas.pool.generated.features import GeneratedFeatures, beside
from personas.pool.generated.formulas import (
    ADD,
    DIVIDE,
    MULTIPLY,
    NO_OPERATION,
    OPERATIONS,
    SUBTRACT,
    Formulas,
    Units,
)
from personas.pool.preparation import tamed
from personas.pool.problem import Problem

_PAIRS_OF_NUMBERS = 40
_GOOD_FORMULAS, _EXTENDED_FORMULAS, _THIRD_NUMBERS = 80, 8, 5
_RATIOS_IN_GROUPS = 40
_SETS_OF_CATEGORIES = {2: 60, 3: 40, 4: 20}  # by their size
_SINGLE_COLUMNS = 60
_DRAWS = 20  # for each set that is wanted, since many draws repeat
_RANKED_ROWS = 20_000
_RANKING = {"objective": "l2", "num_leaves": 12, "max_bin": 31}


@dataclass(frozen=True)
class Search:
    """Search among the train rows of one problem, which must be in random order."""

    problem: Problem
    may_use_label: bool = True  # for mean labels, which suit only a model of these very rows

    def best(self, most: int) -> tuple[GeneratedFeatures, np.ndarray]:
        """Return at most so many features, and the train rows with them added.

        No row's own label has gone into its mean labels there.
        """
        with np.errstate(all="ignore"):
            formulas, (crosses, crossed) = self._formulas(), self._crosses()
            results = np.vstack([formulas.results(self._values), *crossed])
        kept = np.sort(self._ranked(results, rounds=100, share=0.1)[:most])
        is_formula = kept < len(formulas)
        crosses = [crosses[at] for at in kept[~is_formula] - len(formulas)]
        found = GeneratedFeatures(self._units, formulas.only(kept[is_formula]), crosses)
        return found, beside(self._features, results[kept])

    def _formulas(self) -> Formulas:
        """Combine pairs of numbers, and then give the best results a third number."""
        pairs = self._drawn(self._numbers, 2, _PAIRS_OF_NUMBERS)
        short = Formulas.of([(a, how, b, NO_OPERATION, 0) for a, b in pairs for how in OPERATIONS])
        ranked = self._ranked(short.results(self._values), rounds=40, share=0.3)
        good = short.terms[ranked[:_GOOD_FORMULAS]].tolist()
        longer = [
            (a, first, b, second, c)
            for a, first, b, *_ in good[:_EXTENDED_FORMULAS]
            for (c,) in self._drawn(self._numbers, 1, _THIRD_NUMBERS)
            for second in ((ADD, SUBTRACT) if first in (ADD, SUBTRACT) else (MULTIPLY, DIVIDE))
        ]
        return Formulas.of([*good, *longer])

    def _crosses(self) -> tuple[list[Cross], list[np.ndarray]]:
        """Return the ratios within groups and the mean labels, and each one's results."""
        features, categories = self._features, list(self.problem.categories)
        pairs = np.array(list(product(categories, self._numbers)), int).reshape(-1, 2)
        priority = np.log(self._chances[pairs]).sum(axis=1) + self._rng.gumbel(size=len(pairs))
        chosen = pairs[np.argsort(-priority)[:_RATIOS_IN_GROUPS]].tolist()
        crosses = [Cross.of_number(features, group, at, self._values) for group, at in chosen]
        results = [each.results(features, self._values) for each in crosses]
        if self.may_use_label:
            sets = self._drawn(range(features.shape[1]), 1, _SINGLE_COLUMNS)
            for size, count in _SETS_OF_CATEGORIES.items():
                sets += self._drawn(categories, size, count)
            for number, positions in enumerate(sets):
                label = self._targets[number % len(self._targets)]
                cross, unseen = Cross.of_label(features, positions, label, self._weight)
                crosses.append(cross)
                results.append(unseen)
        return crosses, results

    def _drawn(self, among: Sequence[int], size: int, most: int) -> list[tuple[int, ...]]:
        """Draw different sets of columns. The highest of Gumbel's noise are a weighted sample."""
        if len(among) < size:
            return []
        priority = np.log(self._chances[among]) + self._rng.gumbel(size=(_DRAWS * most, len(among)))
        sets = np.sort(np.array(among)[np.argsort(-priority)[:, :size]]).tolist()
        return list(dict.fromkeys(map(tuple, sets)))[:most]

    def _ranked(self, results: np.ndarray, rounds: int, share: float) -> np.ndarray:
        """Return the positions of the results that quick trees use, the most useful first."""
        if len(results) == 0:
            return np.empty(0, int)
        inputs = beside(self._features[:_RANKED_ROWS], results[:, :_RANKED_ROWS])
        gains = self._gains(inputs, rounds, share)[-len(results) :]
        return np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]

    def _gains(self, inputs: np.ndarray, rounds: int, share: float) -> np.ndarray:
        """Return each input's gain in trees of which each sees this share of the inputs."""
        settings = _RANKING | {"feature_fraction": share, "learning_rate": min(10 / rounds, 0.2)}
        rounds, weight = (
            boosting.rounds_for(rounds, len(self._targets)),
            self._weight[: len(inputs)],
        )
        models = (
            boosting.fit(inputs, each[: len(inputs)], settings, rounds, at, weight=weight)
            for at, each in enumerate(self._targets)
        )
        return np.asarray(sum(each.feature_importance("gain") for each in models))

    @cached_property
    def _chances(self) -> np.ndarray:
        gains = self._gains(self._features[:_RANKED_ROWS], rounds=50, share=0.5)
        return np.asarray(np.sqrt(gains) + 1e-9)

    @cached_property
    def _targets(self) -> list[np.ndarray]:
        """Return the label, or for many classes, a flag for each of the four most common."""
        label = self.problem.train.target
        if self.problem.classes <= 2:
            return [tamed(label.astype(float))]
        return [(label == each) * 1.0 for each in np.argsort(-np.bincount(label.astype(int)))[:4]]

    @cached_property
    def _numbers(self) -> list[int]:
        return [at for at in self.problem.ranges if len(np.unique(self._features[:, at])) > 2]

    @cached_property
    def _units(self) -> Units:
        return Units.of(self.problem.ranges, self._features.shape[1])

    @cached_property
    def _values(self) -> np.ndarray:
        return self._units.values(self._features)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.problem.seed)

    @cached_property
    def _weight(self) -> np.ndarray:
        weight = self.problem.train.weight
        return np.ones(self.problem.rows) if weight is None else weight

    @property
    def _features(self) -> np.ndarray:
        return self.problem.train.inputs
