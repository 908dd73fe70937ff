"""Prepare what a model of the pool gets to see of the feature matrix."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from personas.features.encoding import MISSING

_ONE_HOT_LEVELS = 40
_FEW_VALUES = 24
_CLIP = {"a_min": -8.0, "a_max": 8.0}  # standard deviations


@dataclass(frozen=True)
class Preparation:
    """Give the features, and each category's shrunken mean label, which tells more than its code.

    For all but trees these are then imputed and scaled, and joined by one-hot columns.
    """

    level_means: dict[int, np.ndarray]  # by position: for empty, each level, and the rest
    scaler: Any = None
    one_hot: Any = None
    discrete: tuple[int, ...] = ()

    @classmethod
    def fit(
        cls, features: np.ndarray, label: np.ndarray, levels: dict[int, int], is_tree: bool
    ) -> tuple["Preparation", np.ndarray]:
        """Also return these rows, cross-fitted so that no row's own label reaches its inputs."""
        features = features if is_tree else _doubles(features)
        levels = {position: count for position, count in levels.items() if count > 2}
        means = _level_means(features, label, levels)
        extended = _extended(features, means)
        for rest, held in KFold(5, shuffle=True, random_state=0).split(features):
            others = _level_means(features[rest], label[rest], levels)
            extended[held] = _extended(features[held], others)
        if is_tree:
            return cls(means), extended

        scaler = make_pipeline(
            SimpleImputer(missing_values=MISSING, add_indicator=True, keep_empty_features=True),
            StandardScaler(),
            FunctionTransformer(np.clip, kw_args=_CLIP),
        )
        # Categories, and numbers such as the hour that take few values.
        counts = (len(np.unique(column)) for column in features.T)
        discrete = [
            at for at, count in enumerate(counts) if at in levels or 2 < count <= _FEW_VALUES
        ]
        one_hot = OneHotEncoder(
            handle_unknown="infrequent_if_exist",
            min_frequency=10,
            max_categories=_ONE_HOT_LEVELS,
            sparse_output=False,
        )
        one_hot = one_hot.fit(features[:, discrete]) if discrete else None
        fitted = cls(means, scaler.fit(extended), one_hot, tuple(discrete))
        return fitted, fitted._standardised(extended)

    def transform(self, features: np.ndarray) -> np.ndarray:
        if self.scaler is None:
            return _extended(features, self.level_means)
        return self._standardised(_extended(_doubles(features), self.level_means))

    def _standardised(self, extended: np.ndarray) -> np.ndarray:
        """Do what the fitted transformers would, without checks that take milliseconds a row."""
        (_, imputer), (_, scaler), _ = self.scaler.steps
        is_empty = extended == MISSING
        filled = np.where(is_empty, imputer.statistics_, extended)
        numbers = np.hstack([filled, is_empty[:, imputer.indicator_.features_]])
        scaled, flags = ((numbers - scaler.mean_) / scaler.scale_).clip(*_CLIP.values()), []
        # Codes go in as numbers too: sorted levels such as A1 to G5 often carry an order.
        for position, (common, has_rare) in zip(self.discrete, self._levels, strict=True):
            own = common[:, None] == extended[:, position]  # rows last, where NumPy is fast
            flags += [own, ~own.any(axis=0, keepdims=True)] if has_rare else [own]
        return np.hstack([scaled, np.ascontiguousarray(np.vstack(flags).T)]) if flags else scaled

    @cached_property
    def _levels(self) -> list[tuple[np.ndarray, bool]]:
        """List each discrete column's levels with their own flag, and whether others share one."""
        if not self.discrete:
            return []
        both = zip(self.one_hot.categories_, self.one_hot.infrequent_categories_, strict=True)
        return [
            (every, False) if rare is None else (np.setdiff1d(every, rare), True)
            for every, rare in both
        ]


class PreparedModel(ABC):
    """It predicts in two steps, since the first is the costlier and several models share it."""

    preparation: Preparation
    positions: list[int] | None  # of the features that it reads, if not all

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.predict_prepared(self.prepare(features))

    def prepare(self, features: np.ndarray) -> np.ndarray:
        own = features if self.positions is None else features[:, self.positions]
        return self.preparation.transform(own)

    @abstractmethod
    def predict_prepared(self, prepared: np.ndarray) -> np.ndarray: ...


def _doubles(features: np.ndarray) -> np.ndarray:
    """In single precision, a prediction would depend on the size of its batch."""
    return np.asfortranarray(features, np.float64)


def _level_means(
    features: np.ndarray, label: np.ndarray, levels: dict[int, int]
) -> dict[int, np.ndarray]:
    """scikit-learn's TargetEncoder is seeded differently in the versions that platforms ship."""
    means = {}
    for position, count in levels.items():
        codes = _codes(features[:, position], count)
        sums = np.bincount(codes, label - label.mean(), count + 2)
        means[position] = sums / (np.bincount(codes, minlength=count + 2) + 5)
    return means


def _extended(features: np.ndarray, means: dict[int, np.ndarray]) -> np.ndarray:
    extra = [mean[_codes(features[:, at], len(mean) - 2)] for at, mean in means.items()]
    return np.column_stack([features, *extra]).astype(features.dtype)


def _codes(scaled: np.ndarray, levels: int) -> np.ndarray:
    return np.rint(scaled * levels).clip(-1).astype(int) + 1
