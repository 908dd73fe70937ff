"""Work out in NumPy the inputs that CatBoost derives from categories.

CatBoost knows a level by a hash of its text. A tree either asks for one level, or cuts a statistic
of the label that was stored for each level, or for each combination of levels and other splits.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

_MULTIPLIER = np.uint64(0x4906BA494954CB65)  # with which CatBoost joins hashes
_KNOWN_STATISTICS = {"Borders", "Counter"}  # those of the CPU; a GPU has others


@dataclass(frozen=True)
class Combination:
    """Hold the statistics of some categories and splits together, by the hash of their values."""

    # For each part: the position of its feature, and what is asked of it.
    parts: tuple[tuple[int, str, float], ...]
    keys: np.ndarray  # sorted
    statistics: np.ndarray  # (keys + 1, statistics), of which the last row is for an unseen key

    def of(self, features: np.ndarray, hashes: dict[int, np.ndarray]) -> np.ndarray:
        """Return each row's statistics. `hashes` are those of its levels, by position."""
        key = np.zeros(len(features), np.uint64)
        for at, question, value in self.parts:
            if question == "cat_feature_value":
                answer = hashes[at]
            elif question == "float_feature":
                answer = features[:, at].astype(np.float32) > np.float32(value)
            else:
                answer = hashes[at] == value
            key = _MULTIPLIER * (key + _MULTIPLIER * answer.astype(np.uint64))
        place = self.keys.searchsorted(key)
        is_seen = np.append(self.keys, np.uint64(0))[place] == key
        return np.asarray(self.statistics[np.where(is_seen, place, -1)])


@dataclass(frozen=True)
class LevelStatistics:
    """Give a flag for each level that a tree asks for, and then every statistic."""

    positions: tuple[int, ...]  # of the categories, which are given as codes
    hashes: np.ndarray  # by code. The last one also stands for every higher code
    flagged: np.ndarray  # (flags, 2): a position, and the hash of the level
    combinations: list[Combination]

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "LevelStatistics | None":
        """Take them from a model's JSON, or return None if it has an unknown kind of statistic."""
        info = stored["features_info"]
        if {each["ctr_type"] for each in info.get("ctrs", ())} - _KNOWN_STATISTICS:
            return None
        categories = info["categorical_features"]
        by_code = sorted(info["cat_features_hash"], key=lambda each: int(each["value"]))
        flagged = [(c["flat_feature_index"], v) for c in categories for v in c.get("values", ())]
        alike = groupby(info.get("ctrs", ()), key=lambda each: each["elements"])
        return cls(
            tuple(each["flat_feature_index"] for each in categories),
            np.array([each["hash"] for each in by_code]).astype(np.int32),
            np.array(flagged, int).reshape(-1, 2),
            [_combination(stored, elements, list(own)) for elements, own in alike],
        )

    def of(self, features: np.ndarray) -> np.ndarray:
        hashes = {
            at: self.hashes.take(features[:, at].astype(int), mode="clip") for at in self.positions
        }
        flags = (hashes[at] == level for at, level in self.flagged.tolist())
        statistics = (each.of(features, hashes) for each in self.combinations)
        return np.column_stack([np.empty((len(features), 0)), *flags, *statistics])


def _combination(stored: dict[str, Any], elements: list[Any], statistics: list[Any]) -> Combination:
    info = stored["features_info"]

    def part(element: dict[str, Any]) -> tuple[int, str, float]:
        if (question := element["combination_element"]) == "float_feature":
            feature = info["float_features"][element["float_feature_index"]]
            return feature["flat_feature_index"], question, element["border"]
        feature = info["categorical_features"][element["cat_feature_index"]]
        return feature["flat_feature_index"], question, element.get("value", 0)

    tables = [_entries(stored["ctr_data"][each["identifier"]]) for each in statistics]
    keys = np.unique(np.concatenate([own for own, _ in tables]))
    columns = []
    for each, (own, counts) in zip(statistics, tables, strict=True):
        every = np.zeros((len(keys) + 1, counts.shape[1]), np.float32)
        every[keys.searchsorted(own)] = counts
        if each["ctr_type"] == "Counter":  # how common the level is
            found, among = (
                every[:, 0],
                stored["ctr_data"][each["identifier"]]["counter_denominator"],
            )
        else:  # the share of its rows whose label lies above a border
            found, among = every[:, each["target_border_idx"] + 1 :].sum(axis=1), every.sum(axis=1)
        share = (found + each["prior_numerator"]) / (among + each["prior_denomerator"])
        columns.append((share + each["shift"]) * each["scale"])
    return Combination(tuple(map(part, elements)), keys, np.column_stack(columns))


def _entries(table: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys of a stored table, and the counts that go with each."""
    entries = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
    return np.array(list(map(int, entries[:, 0])), np.uint64), entries[:, 1:].astype(np.float32)
