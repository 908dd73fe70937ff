"""Take out of a CatBoost model what it has learnt from fewer than five rows."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from personas.ingest.levels import FEWEST_SHARING

_FAR = 1e32  # beyond every feature, generated ones included


def pruned_catboost(model: Any, heaviest: float) -> Any:
    """Return the model without its small leaves, and without the counts of rare levels.

    It knows the weight in a leaf and not the rows, so it needs the `heaviest` weight of a row.
    """
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(file := f"{folder}/model", "json")
        stored = json.loads(Path(file).read_text())
        least, trees = FEWEST_SHARING * heaviest * (1 - 1e-6), stored.get("oblivious_trees", [])
        _hide_rare_splits(stored, least)
        for tree in trees:
            _merge_small_leaves(tree, least)
        for table in stored.get("ctr_data", {}).values():
            entries = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
            table["hash_map"] = (
                entries[entries[:, 1:].sum(axis=1) >= FEWEST_SHARING].ravel().tolist()
            )
        stored["model_info"].pop("training", None)
        Path(file).write_text(json.dumps(stored))
        return type(model)().load_model(file, "json")


def _merge_small_leaves(tree: dict[str, Any], least: float) -> None:
    """Give each small leaf its sibling's value, or the mean of both, from the last split up."""
    weights = np.array(tree["leaf_weights"], float)
    values = np.reshape(tree["leaf_values"], (len(weights), -1))
    # A split is a bit of the leaf's number, and the last split is the highest. So each pass pairs
    # the two halves, and `values` is (leaves of a node, nodes, outputs).
    values = values[None]
    while len(weights) > 1:
        (left, right), (on_left, on_right) = np.split(values, 2, axis=1), np.split(weights, 2)
        has_left, has_right = (on_left >= least)[:, None], (on_right >= least)[:, None]
        total = (on_left + on_right)[:, None]
        mean = (left * on_left[:, None] + right * on_right[:, None]) / total.clip(1e-12)
        either = np.where(has_left, left, np.where(has_right, right, mean))
        halves = either, np.where(has_right, right, either)
        values = np.stack(halves, axis=1).reshape(-1, *left.shape[1:])
        weights = np.where(has_left == has_right, total, np.maximum(on_left, on_right)[:, None])[
            :, 0
        ]
    tree["leaf_values"] = values.ravel().tolist()
    del tree["leaf_weights"]


def _hide_rare_splits(stored: dict[str, Any], least: float) -> None:
    """Move the borders and levels that only a few rows lie beyond. No leaf will depend on them."""
    sides: dict[tuple[str, int, float], np.ndarray] = {}
    for tree in stored.get("oblivious_trees", []):
        weights = np.array(tree["leaf_weights"])
        for bit, split in enumerate(tree["splits"] or ()):
            sides[_name(split)] = np.bincount(np.arange(len(weights)) >> bit & 1, weights, 2)
    info = stored["features_info"]
    # A combination of categories finds its splits by their values, so those must stay.
    in_use = {_name(each) for ctr in info.get("ctrs", ()) for each in ctr["elements"]}
    rare = {name: each for name, each in sides.items() if each.min() < least and name not in in_use}
    for feature in info.get("float_features", ()):
        for at, border in enumerate(feature["borders"] or ()):
            if (name := ("border", feature["feature_index"], border)) in rare:
                side = 1 if rare[name][1] < least else -1
                feature["borders"][at] = _FAR * (side + at / 1e5)  # which keeps them in order
    for feature in info.get("categorical_features", ()):
        for at, value in enumerate(feature.get("values", ())):
            if ("level", feature["feature_index"], value) in rare:
                feature["values"][at] = at


def _name(split: dict[str, Any]) -> tuple[str, int, float]:
    if "float_feature_index" in split:
        return "border", split["float_feature_index"], split["border"]
    return "level", split.get("cat_feature_index", -1), split.get("value", 0)
