"""Prepare what a model of the pool gets to see of the feature matrix."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from personas.features.encoding import level_codes
from personas.features.ranges import MISSING, decompressed
from personas.pool.in_time.outlook import Outlook
from personas.pool.named_columns import NamedColumns

_ONE_HOT_LEVELS = 40
_FEW_VALUES = 24
_ROWS_AN_OUTLIER = 2_000
_CLIP = 8.0  # standard deviations


@dataclass(frozen=True)
class Scaling:
    """Impute and standardise the columns, and add flags for empty cells and for discrete values."""

    fill: np.ndarray
    may_be_empty: np.ndarray  # the positions that get a flag
    mean: np.ndarray
    scale: np.ndarray
    # By position: the values with a flag of their own, and whether all others share one.
    levels: dict[int, tuple[np.ndarray, bool]]
    # In standard deviations, for all columns or for each.
    lowest: np.ndarray | float = -_CLIP
    highest: np.ndarray | float = _CLIP

    @classmethod
    def fit(cls, columns: np.ndarray, discrete: list[int]) -> "Scaling":
        imputer = SimpleImputer(
            missing_values=MISSING, add_indicator=True, keep_empty_features=True
        )
        scaler = StandardScaler().fit(imputer.fit_transform(columns))
        one_hot = OneHotEncoder(min_frequency=10, max_categories=_ONE_HOT_LEVELS)
        return cls.of(imputer, scaler, discrete and one_hot.fit(columns[:, discrete]), discrete)

    @classmethod
    def of(cls, imputer: Any, scaler: Any, one_hot: Any, discrete: list[int]) -> "Scaling":
        """Take the numbers out of scikit-learn's fitted transformers."""
        levels = {}
        for place, position in enumerate(discrete):
            every, rare = one_hot.categories_[place], one_hot.infrequent_categories_[place]
            levels[position] = (every, False) if rare is None else (np.setdiff1d(every, rare), True)
        flagged = imputer.indicator_.features_
        return cls(imputer.statistics_, flagged, scaler.mean_, scaler.scale_, levels)

    def limited_by(self, columns: np.ndarray) -> "Scaling":
        """Clip only where these rows have outliers, so that a trend can go on everywhere else."""
        scores = self._scores(columns)
        lowest = np.where((scores < -_CLIP).any(axis=0), -_CLIP, -np.inf)
        highest = np.where((scores > _CLIP).any(axis=0), _CLIP, np.inf)
        return replace(self, lowest=lowest, highest=highest)

    def transform(self, columns: np.ndarray) -> np.ndarray:
        scaled, flags = self._scores(columns).clip(self.lowest, self.highest), []
        # Codes go in as numbers too: sorted levels such as A1 to G5 often carry an order.
        for position, (common, has_rare) in self.levels.items():
            own = common[:, None] == columns[:, position]  # rows last, where NumPy is fast
            flags += [own, ~own.any(axis=0, keepdims=True)] if has_rare else [own]
        return np.hstack([scaled, np.ascontiguousarray(np.vstack(flags).T)]) if flags else scaled

    def _scores(self, columns: np.ndarray) -> np.ndarray:
        is_empty = columns == MISSING
        numbers = np.hstack(
            [np.where(is_empty, self.fill, columns), is_empty[:, self.may_be_empty]]
        )
        return np.asarray((numbers - self.mean) / self.scale)


@dataclass(frozen=True)
class Preparation:
    """Give the features, and each category's shrunken mean label, which tells more than a code."""

    level_means: dict[int, np.ndarray]  # by position: for empty, each level, and the rest
    scaling: Scaling | None = None
    level_rows: dict[int, np.ndarray] = field(default_factory=dict)  # behind each of those means

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        label: np.ndarray,
        levels: dict[int, int],
        scales: bool,
        clips: bool = True,
    ) -> tuple["Preparation", np.ndarray]:
        """Learn it, and also return these rows as prepared.

        They are cross-fitted, so that no row's own label reaches its inputs. One that `scales`
        gives every number its real value, unless it `clips` the outliers that these rows have.
        """
        features = _doubles(features) if scales else features
        levels = {position: count for position, count in levels.items() if count > 2}
        label = tamed(label)
        means = _level_means(features, label, levels)
        extended = _extended(features, means)
        for rest, held in KFold(5, shuffle=True, random_state=0).split(features) if levels else ():
            others = _level_means(features[rest], label[rest], levels)
            extended[held] = _extended(features[held], others)
        level_rows = {
            at: np.bincount(level_codes(features[:, at], count), minlength=count + 2)
            for at, count in levels.items()
        }
        if not scales:
            return cls(means, None, level_rows), extended
        # Categories, and numbers such as the hour that take few values.
        counts = (len(np.unique(column)) for column in features.T)
        discrete = [
            at for at, count in enumerate(counts) if at in levels or 2 < count <= _FEW_VALUES
        ]
        scaling = Scaling.fit(extended, discrete)  # while compressed, outliers cannot set the scale
        extended[:, : features.shape[1]] = decompressed(features)
        scaling = scaling.limited_by(extended if clips else extended[:0])
        return cls(means, scaling, level_rows), scaling.transform(extended)

    def transform(self, features: np.ndarray) -> np.ndarray:
        if self.scaling is None:
            return _extended(features, self.level_means)
        return self.scaling.transform(_extended(_doubles(decompressed(features)), self.level_means))


class PreparedModel(ABC):
    """Prepare the features, and then predict from them.

    It predicts in two steps, since the first is the costlier and several models share it.
    """

    preparation: Preparation | NamedColumns
    positions: list[int] | None  # of the features that it reads, if not all
    outlook: Outlook

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.outlook.restored(self.predict_prepared(self.prepare(features)), features)

    def prepare(self, features: np.ndarray) -> Any:
        features = self.outlook.seen(features)
        own = features if self.positions is None else features[:, self.positions]
        return self.preparation.transform(own)

    @abstractmethod
    def predict_prepared(self, prepared: np.ndarray) -> np.ndarray:
        """Predict at a level of zero, to which the `outlook` then adds each row's own."""


def _doubles(features: np.ndarray) -> np.ndarray:
    """Convert features to double precision.

    In single precision, a prediction would depend on the size of its batch.
    """
    return np.asfortranarray(features, np.float64)


def tamed(label: np.ndarray) -> np.ndarray:
    """Clip the farthest labels, since an outlier would set its level's mean. A rare class stays."""
    ordered, far = np.sort(label), min(len(label) // _ROWS_AN_OUTLIER + 1, len(label) // 20)
    low, high = ordered[far], ordered[-1 - far]
    return label.clip(low, high) if low < high else label


def _level_means(
    features: np.ndarray, label: np.ndarray, levels: dict[int, int]
) -> dict[int, np.ndarray]:
    """Return the smoothed mean label of each category's levels.

    scikit-learn's TargetEncoder is seeded differently in the versions that platforms ship.
    """
    means = {}
    for position, count in levels.items():
        codes = level_codes(features[:, position], count)
        sums = np.bincount(codes, label - label.mean(), count + 2)
        means[position] = sums / (np.bincount(codes, minlength=count + 2) + 5)
    return means


def _extended(features: np.ndarray, means: dict[int, np.ndarray]) -> np.ndarray:
    extra = [mean[level_codes(features[:, at], len(mean) - 2)] for at, mean in means.items()]
    return np.column_stack([features, *extra]).astype(features.dtype)
