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

from personas.pool.level_statistics import LevelStatistics

_CHUNK_ROWS = 256
_NOT_SUMS_OF_LEAVES = ("RMSEWithUncertainty", "MultiClassOneVsAll")
_SUMS_OF_LOGARITHMS = ("Poisson", "Tweedie")


@dataclass(frozen=True)
class ObliviousTrees:
    """Hold CatBoost's symmetric trees as arrays.

    A tree asks one question at each level. The answers are the bits of a leaf's number.
    """

    feature: np.ndarray  # (trees, depth), among the features and then the `derived` inputs
    border: np.ndarray
    leaves: np.ndarray  # (trees, 2 ** depth, outputs)
    bias: np.ndarray
    derived: LevelStatistics | None = None
    is_logarithm: bool = False

    @classmethod
    def of(cls, model: Any, codes: int = 0) -> "ObliviousTrees | None":
        """Convert a model whose categories are given as whole numbers below `codes`.

        Return None for a kind of model that these arrays cannot stand for.
        """
        if not type(model).__module__.startswith("catboost."):
            return None
        loss, coded = model.get_all_params()["loss_function"], model.get_cat_feature_indices()
        if loss.startswith(_NOT_SUMS_OF_LEAVES) or (coded and not codes):
            return None
        stored = _as_json(model, codes)
        derived = LevelStatistics.read(stored) if coded else None
        if not (trees := stored.get("oblivious_trees")) or (coded and not derived):
            return None
        (scale, bias), splits = stored["scale_and_bias"], _splits(stored["features_info"])
        shape = len(trees), max(len(tree["splits"] or ()) for tree in trees)
        feature, border = np.zeros(shape, int), np.full(shape, np.inf, np.float32)
        leaves = np.zeros((len(trees), 2 ** shape[1], len(bias)))
        for at, tree in enumerate(trees):
            for level, split in enumerate(tree["splits"] or ()):
                feature[at, level], border[at, level] = splits[split["split_index"]]
            own = np.reshape(tree["leaf_values"], (-1, len(bias)))
            leaves[at, : len(own)] = scale * own
        is_logarithm = loss.startswith(_SUMS_OF_LOGARITHMS)
        return cls(feature, border, leaves, np.array(bias), derived, is_logarithm)

    def predict(self, features: Any) -> np.ndarray:
        """Return a number, or each class's raw score."""
        cells, (trees, width, outputs) = np.asarray(features), self.leaves.shape
        cells = np.hstack([cells, self.derived.of(cells)]) if self.derived else cells
        every, starts = self.leaves.reshape(-1, outputs), width * np.arange(trees)
        chunks = np.array_split(cells, len(cells) // _CHUNK_ROWS + 1)
        sums = [every.take(starts + self.reached(each), axis=0).sum(axis=1) for each in chunks]
        scores = np.vstack(sums) + self.bias
        scores = np.exp(scores) if self.is_logarithm else scores
        return np.asarray(scores if outputs > 1 else scores[:, 0])

    def reached(self, features: np.ndarray) -> np.ndarray:
        """Return the leaf that each row reaches in each tree."""
        columns = np.ascontiguousarray(features.T, np.float32)
        leaf = np.zeros((len(self.leaves), len(features)), np.uint16)
        for feature, border in zip(self.feature.T[::-1], self.border.T[::-1], strict=True):
            leaf += leaf + (columns[feature] > border[:, None])
        return np.ascontiguousarray(leaf.T)

    def predict_proba(self, features: Any) -> np.ndarray:
        scores = self.predict(features)
        return np.asarray(softmax(scores if scores.ndim > 1 else np.outer(scores, [0, 1]), axis=1))


def _as_json(model: Any, codes: int) -> Any:
    """Return a CatBoost model in its JSON form.

    CatBoost lists the hashes of the levels only if it is given rows that have them all.
    """
    from catboost import Pool

    rows = None
    if coded := model.get_cat_feature_indices():
        every = np.arange(codes + 1)[:, None].repeat(len(model.feature_names_), axis=1)
        rows = Pool(every, cat_features=coded, thread_count=1)
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model", "json", pool=rows)
        return json.loads(Path(folder, "model").read_text())


def _splits(info: dict[str, Any]) -> list[tuple[int, float]]:
    """List every split's input and border, in the order in which CatBoost numbers them."""
    numbers, categories = info.get("float_features", []), info.get("categorical_features", [])
    flags = [[0.5] for each in categories for _ in each.get("values", ())]
    derived = [*flags, *(each["borders"] for each in info.get("ctrs", ()))]
    borders = {each["flat_feature_index"]: each["borders"] or () for each in numbers}
    borders |= dict(enumerate(derived, len(numbers) + len(categories)))
    return [(at, border) for at, own in borders.items() for border in own]
