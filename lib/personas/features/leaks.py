"""Measure how well each column alone predicts the label, and find those that give it away."""

from itertools import product

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor

from personas.features.encoding import Encoding

_TELLING_R2 = 0.95
_ENOUGH_ROWS = 10_000
_ROWS_A_LEAF = (1, 10, 100)  # a weak column needs large leaves, and a code of the label small ones


def find_leaks(encoding: Encoding, features: np.ndarray, label: np.ndarray) -> dict[str, float]:
    """Return each suspect column, with the held-out R² of a tree that sees only that column.

    The tree is tried on the label and on its ranks, since a few large labels can rule the first.
    """
    scores = _best_scores(encoding, features, [label, rankdata(label)], _ROWS_A_LEAF[:1])
    return {name: score for name, score in scores.items() if score >= _TELLING_R2}


def rank_columns(
    encoding: Encoding, features: np.ndarray, label: np.ndarray, has_classes: bool
) -> dict[str, float]:
    """Return the share of the variance of the label's ranks that each column explains, best first.

    Classes have no order, so there it is the variance of belonging to each class.
    """
    label = label[:_ENOUGH_ROWS]
    target = np.equal.outer(label, np.unique(label)) if has_classes else rankdata(label)
    scores = _best_scores(encoding, features, [target.astype(float)], _ROWS_A_LEAF)
    return dict(sorted(scores.items(), key=lambda each: -each[1]))


def _best_scores(
    encoding: Encoding, features: np.ndarray, targets: list[np.ndarray], leaves: tuple[int, ...]
) -> dict[str, float]:
    """Return each column's best R², over its features, these targets and these sizes of a leaf."""
    scores: dict[str, float] = {}
    targets = [each[:_ENOUGH_ROWS] for each in targets]
    if len(targets[0]) < 4 or not np.ptp(targets[0][1::2], axis=0).any():
        return scores
    for values, feature in zip(features[:_ENOUGH_ROWS].T, encoding.features, strict=True):
        found = (_explained(values[:, None], *each) for each in product(targets, leaves))
        scores[feature.column.title] = max(scores.get(feature.column.title, 0.0), *found)
    return scores


def _explained(values: np.ndarray, target: np.ndarray, rows_a_leaf: int) -> float:
    tree = DecisionTreeRegressor(max_leaf_nodes=256, min_samples_leaf=rows_a_leaf, random_state=0)
    predicted = tree.fit(values[::2], target[::2]).predict(values[1::2])
    return float(r2_score(target[1::2], predicted, multioutput="variance_weighted"))
