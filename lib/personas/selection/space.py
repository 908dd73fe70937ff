"""The space in which neighbours are found: what a method sees of a row, and where that lands."""

from dataclasses import dataclass, replace

import numpy as np

from personas.config import SpaceWeights
from personas.embedding.encoder import Binning, Encoder
from personas.selection.anchor import Anchor
from personas.selection.cost_anchor import CostAnchor
from personas.tasks.examples import Baseline, Examples
from personas.tasks.task import Task


@dataclass(frozen=True)
class EncoderInputs:
    baseline: Baseline
    sees_predictions: bool
    binning: Binning | None = None

    def binned(self, train: Examples) -> "EncoderInputs":
        return replace(self, binning=Binning.fit(self.of(train.features, train.predictions)))

    def of(self, features: np.ndarray, predictions: np.ndarray | None) -> np.ndarray:
        inputs = self.baseline.inputs(features, predictions if self.sees_predictions else None)
        return inputs if self.binning is None else self.binning.transform(inputs)


@dataclass(frozen=True)
class Placed:
    embedding: np.ndarray
    expected: np.ndarray  # each regressor's `label - prediction`, before the neighbours speak


@dataclass(frozen=True)
class Space:
    """The embedding is up to three parts side by side, each with its own scale.

    They are the encoder's output, the anchor's estimates, and the features along a few axes. The
    last keeps similar rows close, which pays where the label varies faster than models follow.
    """

    task: Task
    inputs: EncoderInputs
    encoder: Encoder
    anchor: Anchor | CostAnchor | None
    feature_axes: np.ndarray
    scales: tuple[float, ...] = (1, 0, 0)
    anchor_reach: float = 2  # estimates saturate beyond this many of the single best's errors

    @property
    def baseline(self) -> Baseline:
        return self.inputs.baseline

    def place(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> Placed:
        parts, expected = self.parts(features, predictions, fold)
        return Placed(self.join(parts), expected)

    def parts(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        visible, baseline = predictions if self.inputs.sees_predictions else None, self.baseline
        inputs = self.inputs.of(features, visible)
        if self.anchor:
            expected = self.anchor.expect(features, visible, fold)
        elif visible is not None:
            expected = -baseline.offsets(visible) * baseline.scale
        else:
            expected = np.zeros((len(features), 1))
        squashed = np.tanh(expected / (self.anchor_reach * baseline.scale))
        along_axes = inputs[:, : features.shape[1]].astype(np.float64) @ self.feature_axes
        return [self.encoder.embed(inputs), squashed, along_axes], expected

    def join(self, parts: list[np.ndarray]) -> np.ndarray:
        scaled = [part * scale for part, scale in zip(parts, self.scales, strict=True) if scale]
        return np.hstack(scaled).astype(np.float32)

    def leftover(self, train: Examples, expected: np.ndarray) -> np.ndarray:
        """What `expected` missed. With the predictions in sight, it is one number for them all."""
        if not self.task.has_predictions:
            return np.zeros((len(train), 1), np.float32)
        missed = (train.residuals - expected).astype(np.float32)
        return missed[:, :1] if self.inputs.sees_predictions else missed

    def entries(self, train: Examples) -> list[np.ndarray]:
        """What the index keeps of train rows: their embeddings, errors and leftovers."""
        placed = self.place(train.features, train.predictions, train.fold)
        errors = train.errors.astype(np.float32)
        return [placed.embedding, errors, self.leftover(train, placed.expected)]

    def weighted(self, weights: SpaceWeights, parts: list[np.ndarray]) -> "Space":
        spreads = np.array([np.sqrt(part.var(axis=0).sum()) for part in parts])
        wanted = np.array([weights.learnt, weights.anchor * bool(self.anchor), weights.features])
        return replace(self, scales=tuple((wanted / np.where(spreads > 1e-9, spreads, 1)).tolist()))
