"""Find what a model of a large table should treat as categories, and number their levels.

These are the table's own categories, numbers that are really codes, and pairs of those such as
origin and destination. A level is known by the bits of its feature, so the rare levels of a long
tail are told apart, however many there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from personas.features.blocks import Blocks
from personas.ingest.levels import FEWEST_SHARING

_MOST_LEVELS = 2**17  # of one category. The rarest beyond these share the code 0
_JUDGED_ROWS = 100_000
_BANDS = 16
_PRIOR_ROWS = 10
_THIN_ROWS = 100
_LEAST_EXPLAINED = 0.002  # of the label's variance
_PAIRED, _FEWEST_PAIRED_LEVELS = 4, 8


@dataclass(frozen=True)
class Category:
    """Number the levels of one feature, or of two together.

    A level gets a number only if five rows share it, so whatever a model learns for a number is
    safe to export.
    """

    positions: tuple[int, ...]  # among the features
    keys: np.ndarray  # of its levels, the most common first

    @classmethod
    def fit(cls, features: np.ndarray, positions: tuple[int, ...]) -> "Category":
        keys, counts = np.unique(_keys(features, positions), return_counts=True)
        common = np.argsort(-counts, kind="stable")[: (counts >= FEWEST_SHARING).sum()]
        return cls(positions, keys[common[:_MOST_LEVELS]])

    @property
    def is_pair(self) -> bool:
        return len(self.positions) > 1

    def is_thin(self, rows: int) -> bool:
        """Tell whether, in a table of so many rows, its levels have under 100 each on average."""
        return rows < _THIN_ROWS * len(self.keys)

    def codes(self, features: np.ndarray) -> np.ndarray:
        """Return each row's level, counted from 1. A rare or unseen level is 0."""
        return np.asarray(self._index.get_indexer(_keys(features, self.positions)) + 1)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)


def with_levels(features: np.ndarray, categories: Sequence[Category]) -> np.ndarray:
    """Return the features, followed by a column with the codes of each category."""
    if not categories:
        return features
    return np.column_stack([features, *(c.codes(features).astype(np.float32) for c in categories)])


def find_categories(
    features: np.ndarray,
    label: np.ndarray,
    blocks: Blocks,
    has_classes: bool,
    has_pairs: bool = True,
) -> tuple[Category, ...]:
    """Find the categories of these rows, which must be in random order."""
    some, known = features[:_JUDGED_ROWS], pd.Series(label[:_JUDGED_ROWS])
    # Ranks keep an outlier from deciding. A class counts by how common it is.
    target = (known.map(known.value_counts().rank(method="first")) if has_classes else known).rank()
    declared = [at for at, count in blocks.categories.items() if count > 2]
    explained = {at: _explained(some[:, at], target) for at in (*declared, *blocks.numbers)}
    found = [Category.fit(features, (at,)) for at in declared]

    def add_if_new(*positions: int) -> None:
        category = Category.fit(features, positions)
        if _is_new(category.codes(some), [each.codes(some) for each in found]):
            found.append(category)

    for at in blocks.numbers:
        if at not in blocks.directions and _is_code(some[:, at], target, explained[at]):
            add_if_new(at)
    large = (each.positions[0] for each in found if len(each.keys) >= _FEWEST_PAIRED_LEVELS)
    telling = sorted(large, key=explained.__getitem__, reverse=True)[: _PAIRED * has_pairs]
    for pair in combinations(telling, 2):
        add_if_new(*pair)
    return tuple(found)


def _keys(features: np.ndarray, positions: tuple[int, ...]) -> np.ndarray:
    keys = np.zeros(len(features), np.uint64)
    for at in positions:
        keys = keys << np.uint64(32) | features[:, at].astype(np.float32).view(np.uint32)
    return keys


def _is_new(codes: np.ndarray, others: list[np.ndarray]) -> bool:
    """Tell whether most rows have one of these levels, and they split every other category.

    A street and its town, for example, say no more than the street.
    """

    def splits(other: np.ndarray) -> bool:
        return len(np.unique(other * (_MOST_LEVELS + 1) + codes)) > 2 * len(np.unique(other))

    return bool(np.mean(codes > 0) > 0.5 and all(map(splits, others)))


def _is_code(values: np.ndarray, target: pd.Series, explained: float) -> bool:
    """Tell whether a number's exact value says far more of the label than its size does."""
    if explained < _LEAST_EXPLAINED:
        return False
    # Bands of equally many values miss the detail of a skewed count, and those of rows its tail.
    ranks = (pd.Series(values).rank(method=each, pct=True) for each in ("dense", "average"))
    return all(
        explained > 2 * _explained(np.rint(_BANDS * each.to_numpy()), target) for each in ranks
    )


def _explained(levels: np.ndarray, target: pd.Series) -> float:
    """Return the share of the target's variance that the other rows of each level foretell."""
    centred, codes = (target - target.mean()).to_numpy(), pd.factorize(levels)[0]
    others = np.bincount(codes, centred)[codes] - centred
    guess = others / (np.bincount(codes)[codes] - 1 + _PRIOR_ROWS)
    return float(1 - np.square(centred - guess).sum() / (np.square(centred).sum() or np.inf))
