"""Apply the network of a large table in NumPy, and say how long it is trained."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from personas.embedding.encoder import Binning, Encoder
from personas.pool.classic import with_link
from personas.pool.large.stream import RowStream
from personas.pool.network import NetworkSettings
from personas.pool.problem import Learnt, Problem

_ROWS_SEEN, _FEWEST_PASSES, _MOST_PASSES = 5e6, 2, 12


@dataclass(frozen=True)
class LargeNetwork:
    """Hold the fitted `mlp` of a large table.

    It has the form of an encoder, whose output is the number or the classes' scores.
    """

    binning: Binning
    layers: Encoder

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.layers.embed(self.binning.transform(features))[:, 0]

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(self.layers.embed(self.binning.transform(features)), axis=1))


def passes(rows: float, effort: float) -> float:
    """Return how often training goes through so many rows."""
    return float(np.clip(_ROWS_SEEN / rows, _FEWEST_PASSES, _MOST_PASSES) * effort)


def learn_network(parameters: dict[str, Any], problem: Problem, stream: RowStream) -> Learnt:
    from personas.pool.large.network_training import train  # it imports torch

    return with_link(train(NetworkSettings(**parameters), problem, stream), problem)
