"""Apply the pool's neural network in NumPy, so that selection needs no torch.

Each number is bent by a learnt piecewise-linear curve (Gorishniy et al., 2022) before the hidden
layers. Several small networks are trained as one, and their answers are averaged.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from personas.embedding.encoder import Binning, bent
from personas.features.encoding import level_codes
from personas.pool.classic import with_link
from personas.pool.problem import Learnt, Problem

SMALL_ROWS = 3_000  # below which several networks are averaged

_CHUNK_ROWS = 512
_FEWEST_SHARING, _MOST_LEVELS = 10, 200  # for a level to get an input of its own
_SOFT_LIMIT = 3  # standard deviations


@dataclass(frozen=True)
class NetworkInputs:
    """Give each number as its quantile and its standard score, and common levels as flags."""

    numbers: np.ndarray  # their positions
    binning: Binning
    mean: np.ndarray
    spread: np.ndarray
    categories: dict[int, int]  # by position, the number of levels
    flagged: dict[int, np.ndarray]  # by position, the codes that have a flag

    @classmethod
    def fit(cls, inputs: np.ndarray, categories: dict[int, int]) -> "NetworkInputs":
        categories = {at: count for at, count in categories.items() if count > 2}
        numbers = np.setdiff1d(np.arange(inputs.shape[1]), list(categories))
        least = max(_FEWEST_SHARING, len(inputs) // _MOST_LEVELS)
        flagged = {
            at: np.flatnonzero(np.bincount(level_codes(inputs[:, at], count)) >= least)
            for at, count in categories.items()
        }
        own = inputs[:, numbers].astype(np.float64)
        spread = np.where(np.ptp(own, axis=0) > 0, own.std(axis=0), np.inf)
        return cls(numbers, Binning.fit(own), own.mean(axis=0), spread, categories, flagged)

    def of(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the places on the curves, and the inputs that go straight to the layers."""
        own = inputs[:, self.numbers]
        scores = (own - self.mean) / self.spread
        flags = (
            level_codes(inputs[:, at], self.categories[at])[:, None] == codes
            for at, codes in self.flagged.items()
        )
        limited = scores / np.sqrt(1 + np.square(scores / _SOFT_LIMIT))
        return self.binning.transform(own), np.hstack([limited, *flags], dtype=np.float32)


@dataclass(frozen=True)
class NetworkModel:
    inputs: NetworkInputs
    curves: np.ndarray  # (numbers, BINS + 2, networks * channels)
    weights: list[np.ndarray]  # by layer: (networks, inputs, outputs)
    biases: list[np.ndarray]  # by layer: (networks, 1, outputs)
    is_smooth: bool = False  # its activation is then SiLU, and else ReLU

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(self._outputs(inputs).mean(axis=0)[:, 0])

    def predict_proba(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(self._outputs(inputs), axis=-1).mean(axis=0))

    def _outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Return (networks, rows, outputs). Double precision keeps a row's free of its batch."""
        networks, starts = len(self.biases[0]), range(_CHUNK_ROWS, len(inputs), _CHUNK_ROWS)
        weights, outputs = [each.astype(np.float64) for each in self.weights], []
        for places, plain in zip(
            *(np.split(x, starts) for x in self.inputs.of(inputs)), strict=True
        ):
            curved = bent(places, self.curves).reshape(*places.shape, networks, -1)
            curved = curved.transpose(2, 0, 1, 3).reshape(networks, len(places), -1)
            values = np.concatenate([curved, np.broadcast_to(plain, (networks, *plain.shape))], -1)
            for layer, (weight, bias) in enumerate(zip(weights, self.biases, strict=True)):
                values = (self._activated(values) if layer else values) @ weight + bias
            outputs.append(values)
        return np.concatenate(outputs, axis=1)

    def _activated(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values * expit(values) if self.is_smooth else np.maximum(values, 0))


@dataclass(frozen=True)
class NetworkSettings:
    """Hold the parameters of `mlp`. Those that scikit-learn's has go by its names."""

    hidden_layer_sizes: tuple[int, ...] = (256, 128)
    learning_rate_init: float | None = None  # by the size of a batch
    alpha: float = 0.1  # the weight decay
    dropout: float = 0.1
    batch_size: int | None = None  # by the number of rows
    max_iter: int | None = None  # the most passes over the rows
    steps: int | None = None  # exactly so many, in place of stopping early


@dataclass(frozen=True)
class NeuralNetwork:
    length_parameter: str = "steps"
    is_smooth: bool = False

    def check(self, parameters: dict[str, Any]) -> None:
        NetworkSettings(**parameters)

    def learn(self, parameters: dict[str, Any], problem: Problem) -> Learnt:
        from personas.pool.network_training import train  # it imports torch

        return with_link(train(NetworkSettings(**parameters), problem, self.is_smooth), problem)
