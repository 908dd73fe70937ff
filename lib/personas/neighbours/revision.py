"""Revise what is expected of the algorithms, and extend it to some that came after training."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist


@dataclass(frozen=True)
class Basis:
    """Describe a row by its features, by its nearness to some landmarks, and by how hard it is."""

    landmarks: np.ndarray  # in the embedding
    bandwidth: float  # a squared distance

    def blocks(
        self, features: np.ndarray, embedding: np.ndarray, level: np.ndarray
    ) -> list[np.ndarray]:
        nearness = np.exp(-cdist(embedding, self.landmarks, "sqeuclidean") / self.bandwidth)
        return [features, nearness, level[:, None]]


@dataclass(frozen=True)
class Revision:
    """Revise a router's expected regrets by late outcomes.

    Each algorithm is a mix of the trained ones, plus a bias, plus what varies by row.

    A trained algorithm's mix is itself. All are in regret, so each mix adds up to 1.
    """

    mix: np.ndarray  # (trained algorithms, all)
    bias: np.ndarray
    basis: Basis
    slopes: np.ndarray  # by the basis's columns and algorithm, and last the intercepts
    levels: np.ndarray  # each indexed row's mean result, as a cost

    def extended(self, regrets: np.ndarray) -> np.ndarray:
        return np.asarray(regrets @ self.mix + self.bias)

    def by_row(self, features: np.ndarray, embedding: np.ndarray, level: np.ndarray) -> np.ndarray:
        inputs = np.hstack(self.basis.blocks(features, embedding, level))
        return np.asarray(inputs @ self.slopes[:-1] + self.slopes[-1])
