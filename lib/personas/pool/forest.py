"""Hold a fitted forest as plain arrays, which any version of scikit-learn leaves readable."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Forest:
    """Hold decision trees as arrays.

    A node of 0 or more is a split. A negative one, `n`, is the leaf `~n`.
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray  # (splits, 2)
    leaves: np.ndarray  # (leaves, outputs)
    sizes: np.ndarray | None = None  # the rows that each leaf was learnt from

    @classmethod
    def of(cls, *fitted: Any) -> "Forest":
        trees = [each.tree_ for forest in fitted for each in forest.estimators_]
        starts = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        splits = joined("children_left") >= 0
        node = np.where(splits, splits.cumsum() - 1, -(~splits).cumsum()).astype(np.int32)
        children = np.column_stack([joined("children_left"), joined("children_right")])
        children += np.repeat(starts, [tree.node_count for tree in trees])[:, None]
        values = joined("value")[~splits]  # by output, or by class
        tests = joined("feature")[splits].astype(np.int32), joined("threshold")[splits]
        leaves = values.reshape(len(values), -1), joined("n_node_samples")[~splits].astype(np.int32)
        return cls(node[starts], *tests, node[children[splits]], *leaves)

    def predict(self, features: np.ndarray) -> np.ndarray:
        total = sum(self.leaves[leaf].astype(float) for leaf in self.reached(features))
        return np.asarray(total / len(self.roots))

    def reached(self, features: np.ndarray) -> np.ndarray:
        """Return the leaf of each row in each tree, with the shape (trees, rows)."""
        rows, width = features.shape
        cells, node = features.astype(np.float32).ravel(), np.repeat(self.roots, rows)
        walking = np.flatnonzero(node >= 0)
        at, start = node[walking], walking % rows * width
        while len(walking):
            goes_right = cells[start + self.feature[at]] > self.threshold[at]
            node[walking] = at = self.children.ravel()[2 * at + goes_right]
            walking, at, start = walking[at >= 0], at[at >= 0], start[at >= 0]
        return ~node.reshape(len(self.roots), rows)
