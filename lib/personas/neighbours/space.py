"""Define the space in which neighbours are found: what a method sees, and where a row lands."""

from dataclasses import dataclass, replace

import numpy as np

from personas.base_models.classes import ClassBaseModel
from personas.base_models.costs import CostBaseModel
from personas.base_models.ensemble import Ensemble
from personas.base_models.numbers import NumberBaseModel
from personas.config import SpaceWeights
from personas.embedding.encoder import Binning, Encoder
from personas.tasks.examples import Examples, SingleBest
from personas.tasks.task import Task

_WHITENED_AXES, _PRINCIPAL_AXES = 16, 48


@dataclass(frozen=True)
class EncoderInputs:
    single_best: SingleBest
    sees_predictions: bool
    binning: Binning | None = None
    encodes_predictions: bool = False  # only the base model sees them otherwise

    def binned(self, train: Examples) -> "EncoderInputs":
        return replace(self, binning=Binning.fit(self.of(train.features, train.predictions)))

    def of(self, features: np.ndarray, predictions: np.ndarray | None) -> np.ndarray:
        inputs = self.single_best.inputs(
            features, predictions if self.encodes_predictions else None
        )
        return inputs if self.binning is None else self.binning.transform(inputs)


@dataclass(frozen=True)
class Placed:
    embedding: np.ndarray
    # By the base model: each algorithm's residual or regret, or each class's share.
    expected: np.ndarray
    withheld: np.ndarray | float = 0  # of its estimate of the label, which `expected` leaves out


@dataclass(frozen=True)
class Space:
    """Place rows in the embedding, which has up to three parts, each with its own scale.

    They are the encoder's output, the base model's estimates, and the features along a few axes.
    The last keeps similar rows close, which pays where the label varies faster than models follow.
    """

    task: Task
    inputs: EncoderInputs
    encoder: Encoder | None
    base_model: Ensemble | NumberBaseModel | ClassBaseModel | CostBaseModel | None
    feature_axes: np.ndarray
    scales: tuple[float, ...] = (1, 0, 0)
    base_limit: float = 2  # estimates saturate beyond so many of the single best's errors
    base_share: float = 1  # of the base model's estimate that is taken off the labels
    label_centre: float = 0  # taken off the labels, which are stored in single precision
    weighs_by_distance: bool = False  # the encoder was trained for the softmax of its distances
    label_range: tuple[float, float] | None = None  # beyond which no neighbour has a label to give
    # For classes: a neighbour tells how far the base model missed each one, and does not vote.
    replays_probabilities: bool = False

    @property
    def single_best(self) -> SingleBest:
        return self.inputs.single_best

    def place(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> Placed:
        expected = self.expect(features, predictions, fold)
        embedding = self.join(self.parts(features, expected, predictions))
        if self.base_share == 1:
            return Placed(embedding, expected)
        withheld = (1 - self.base_share) * self.label_estimate(features, predictions, expected)
        return Placed(embedding, expected - withheld, withheld[:, 0])

    def parts(
        self, features: np.ndarray, expected: np.ndarray, predictions: np.ndarray | None = None
    ) -> list[np.ndarray]:
        inputs = self.inputs.of(features, predictions)
        return [
            self.encoder.embed(inputs) if self.encoder else np.zeros((len(inputs), 1)),
            np.tanh(expected / (self.base_limit * self.single_best.scale)),
            inputs[:, : features.shape[1]].astype(np.float64) @ self.feature_axes,
        ]

    def expect(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the whole of the base model's estimate. Only train rows have a `fold`."""
        visible = predictions if self.inputs.sees_predictions else None
        if self.base_model:
            return self.base_model.expect(features, visible, fold)
        if visible is None:
            return np.zeros((len(features), 1))
        return -self.single_best.offsets(visible) * self.single_best.scale

    def label_estimate(
        self, features: np.ndarray, predictions: np.ndarray | None, expected: np.ndarray
    ) -> np.ndarray:
        """Return what `expect` implies of the label, as one centred column.

        Neighbours may stand in for this much. So it stops at the labels' range, or they would pull
        a trend that goes on back to the labels that they have.
        """
        if self.inputs.sees_predictions and predictions is not None:
            label = expected[:, 0] + predictions[:, 0]
        elif isinstance(self.base_model, NumberBaseModel):
            label = expected[:, self.single_best.best] + self.base_model.imitate_best(features)
        else:
            return np.zeros((len(features), 1))
        label = label.clip(*self.label_range) if self.label_range else label
        return np.asarray(label - self.label_centre)[:, None]

    def join(self, parts: list[np.ndarray]) -> np.ndarray:
        scaled = [part * scale for part, scale in zip(parts, self.scales, strict=True) if scale]
        return np.hstack(scaled).astype(np.float32)

    def residual(self, train: Examples, expected: np.ndarray) -> np.ndarray:
        """Return what `expected` missed.

        With the predictions in sight, it is one number for them all.
        """
        if self.replays_probabilities:
            return (np.eye(expected.shape[1])[train.label.astype(int)] - expected).astype(
                np.float32
            )
        missed = self.task.residual(train, expected).astype(np.float32)
        return missed[:, :1] if self.inputs.sees_predictions else missed

    def entries(self, rows: Examples, is_train: bool = True) -> list[np.ndarray]:
        """Return the embeddings, errors, residuals and weights of these rows, for the index."""
        placed = self.place(rows.features, rows.predictions, rows.fold if is_train else None)
        errors = rows.errors.astype(np.float32)
        return [placed.embedding, errors, self.residual(rows, placed.expected), rows.weight]

    def weighted(self, weights: SpaceWeights, parts: list[np.ndarray]) -> "Space":
        spreads = np.array([np.sqrt(part.var(axis=0).sum()) for part in parts])
        wanted = np.array(
            [weights.learnt, weights.anchor * bool(self.base_model), weights.features]
        )
        scales = wanted / np.where(spreads > 1e-9, spreads, 1)
        scales /= scales[0] if self.weighs_by_distance else 1  # that scale was learnt
        return replace(self, scales=tuple(scales.tolist()))


def principal_axes(inputs: np.ndarray) -> np.ndarray:
    """Return the directions in which the inputs vary most, with the shape (columns, axes)."""
    return np.asarray(_eigen(inputs)[1][:, -_PRINCIPAL_AXES:])


def whitened_axes(inputs: np.ndarray) -> np.ndarray:
    """Return the first of those directions, each scaled to give about unit variance."""
    variances, axes = _eigen(inputs)
    whitened = axes / np.sqrt(np.abs(variances) + 1e-3 * variances.max() + 1e-12)
    return np.asarray(whitened[:, -_WHITENED_AXES:])


def _eigen(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.linalg.eigh(np.atleast_2d(np.cov(inputs, rowvar=False)))
