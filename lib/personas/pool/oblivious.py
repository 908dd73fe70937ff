"""Hold a CatBoost model as plain arrays.

The library and what it needs would double a server's size.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

_CHUNK_ROWS = 500
_NOT_SUMS_OF_LEAVES = ("Poisson", "Tweedie", "RMSEWithUncertainty", "MultiClassOneVsAll")


@dataclass(frozen=True)
class ObliviousTrees:
    """A tree asks one question at each level. The answers are the bits of a leaf's number."""

    feature: np.ndarray  # (trees, depth)
    border: np.ndarray
    leaves: np.ndarray  # (trees, 2 ** depth, outputs)
    bias: np.ndarray

    @classmethod
    def of(cls, model: Any) -> "ObliviousTrees | None":
        """Convert a model, or give None if it has categories, a link or another kind of tree."""
        if not type(model).__module__.startswith("catboost.") or model.get_cat_feature_indices():
            return None
        if model.get_all_params()["loss_function"].startswith(_NOT_SUMS_OF_LEAVES):
            return None
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(f"{folder}/model", "json")
            stored = json.loads(Path(folder, "model").read_text())
        if not (trees := stored.get("oblivious_trees")):
            return None
        scale, bias = stored["scale_and_bias"]
        shape = len(trees), max(len(tree["splits"] or ()) for tree in trees)
        feature, border = np.zeros(shape, int), np.full(shape, np.inf, np.float32)
        leaves = np.zeros((len(trees), 2 ** shape[1], len(bias)))
        for at, tree in enumerate(trees):
            for level, split in enumerate(tree["splits"] or ()):
                feature[at, level] = split["float_feature_index"]
                border[at, level] = split["border"]
            own = np.reshape(tree["leaf_values"], (-1, len(bias)))
            leaves[at, : len(own)] = scale * own
        return cls(feature, border, leaves, np.array(bias))

    def predict(self, features: Any) -> np.ndarray:
        """Return a number, or each class's raw score."""
        cells, trees = np.asarray(features), np.arange(len(self.leaves))
        chunks = np.array_split(cells, len(cells) // _CHUNK_ROWS + 1)
        sums = [self.leaves[trees, self.reached(each)].sum(axis=1) + self.bias for each in chunks]
        return np.vstack(sums) if len(self.bias) > 1 else np.vstack(sums)[:, 0]

    def reached(self, features: np.ndarray) -> np.ndarray:
        """Return the leaf that each row reaches in each tree."""
        answers = features.astype(np.float32, copy=False)[:, self.feature] > self.border
        return np.asarray(answers @ 2 ** np.arange(self.feature.shape[1]))

    def predict_proba(self, features: Any) -> np.ndarray:
        scores = self.predict(features)
        return np.asarray(softmax(scores if scores.ndim > 1 else np.outer(scores, [0, 1]), axis=1))
