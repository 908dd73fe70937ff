"""Personas: regions of the embedding in which the algorithms perform alike.

A row's profile says how near to the best each algorithm comes among its neighbours. Clustering
profiles, and not coordinates, lets a persona take any size and shape in the embedding.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import ExtraTreesRegressor

from personas.pool.forest import Forest
from personas.selection.neighbours import Neighbours
from personas.selection.significance import is_real

_NEIGHBOURS = 64
_CUSHION = 0.1  # of the single best's error
_MOST_PERSONAS = 8
_ENOUGH_OF_THE_GAIN = 0.85
_ENOUGH_OF_THE_FIT = 0.65
_CONFIDENCE = 0.99  # high, because the best of several counts is put to the test


@dataclass(frozen=True)
class Profiler:
    k: int
    cushion: float  # it keeps errors that are all tiny from seeming far apart

    @classmethod
    def for_index(cls, rows: int, scale: float) -> "Profiler":
        return cls(min(_NEIGHBOURS, max(rows // 20, 3)), _CUSHION * scale)

    def of(self, neighbours: Neighbours, errors: np.ndarray) -> np.ndarray:
        means = errors[neighbours.positions[:, : self.k]].mean(axis=1, dtype=float)
        return nearness(means, self.cushion)


@dataclass(frozen=True)
class Profiled:
    features: np.ndarray
    profile: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Personas:
    """Largest first. `best` is the position of each one's best algorithm on train rows."""

    profiler: Profiler
    centres: np.ndarray
    best: np.ndarray
    from_features: Forest | None = None

    def assign(self, features: np.ndarray, profile: np.ndarray) -> np.ndarray:
        if self.from_features is not None:
            profile = self.from_features.predict(features)
        distances = np.square(profile[:, None] - self.centres).sum(axis=2)
        return np.asarray(distances.argmin(axis=1), np.int32)


def find_personas(
    profiler: Profiler,
    train: Profiled,
    held: Profiled,
    block: np.ndarray,
    sees_predictions: bool,
    seed: int,
) -> Personas:
    """The fewest that give most of what picking by persona can gain on held-out rows.

    Where one algorithm leads everywhere, the fewest that tell how closely the others follow it.
    """
    profile, forest = train.profile, None
    if sees_predictions:
        # A persona is a kind of row, so keep only the part of a profile that its features explain.
        leaf = max(len(profile) // 200, 5)
        trees = ExtraTreesRegressor(30, min_samples_leaf=leaf, max_features=0.7, random_state=seed)
        forest = Forest.of(trees.fit(train.features, profile))
        profile = forest.predict(train.features)

    scale = train.errors.mean(axis=0).min() or 1.0
    known, met = (nearness(rows.errors, _CUSHION * scale) for rows in (train, held))
    options, pick_errors, misfits = [], [], []
    for count in range(1, min(_MOST_PERSONAS, len(np.unique(profile.round(6), axis=0))) + 1):
        means = KMeans(count, n_init=3, random_state=seed).fit(profile)
        order = np.argsort(-np.bincount(means.labels_, minlength=count), kind="stable")
        members = [means.labels_ == persona for persona in order]
        best = np.array([train.errors[rows].sum(axis=0).argmin() for rows in members])
        typical = np.array([known[rows].mean(axis=0) for rows in members])
        options.append(Personas(profiler, means.cluster_centers_[order], best, forest))
        assigned = options[-1].assign(held.features, held.profile)
        pick_errors.append(held.errors[np.arange(len(assigned)), best[assigned]])
        misfits.append(np.square(met - typical[assigned]).sum(axis=1))
    return options[
        _fewest(pick_errors, _ENOUGH_OF_THE_GAIN, block)
        or _fewest(misfits, _ENOUGH_OF_THE_FIT, block)
    ]


def _fewest(losses: list[np.ndarray], enough: float, block: np.ndarray) -> int:
    """The first option with `enough` of the largest gain on option 0, if that gain is real."""
    gains = [losses[0] - loss for loss in losses]
    needed = enough * max(gain.mean() for gain in gains)
    chosen = next(at for at, gain in enumerate(gains) if gain.mean() >= needed)
    return chosen if is_real(gains[chosen], block, _CONFIDENCE) else 0


def nearness(errors: np.ndarray, cushion: float) -> np.ndarray:
    """1 for a row's best."""
    cushioned = errors + cushion
    return np.asarray(cushioned.min(axis=1, keepdims=True) / cushioned)
