"""The space in which neighbours are found: what each method sees of a row, and where it lands."""

from dataclasses import dataclass, replace

import numpy as np

from personas.config import Method, SpaceWeights
from personas.method import pair_rules
from personas.method.anchor import Anchor
from personas.method.cost_anchor import CostAnchor, contrasts
from personas.method.encoder import Binning, Encoder
from personas.method.examples import Baseline, Examples

_FEATURE_AXES = 16
_COST_FEATURE_AXES = 48
_CANDIDATE_WEIGHTS = {
    "paper": [SpaceWeights()],
    "informed": [SpaceWeights(features=1), SpaceWeights(features=4), SpaceWeights()],
    "route": [SpaceWeights(anchor=1, features=2), SpaceWeights(anchor=2)],
    "costs": [SpaceWeights(features=1)],
}


@dataclass(frozen=True)
class View:
    """What a method may see of a row, as the network's inputs and targets."""

    method: Method
    baseline: Baseline
    binning: Binning | None
    costs: bool = False  # a performance table: the errors are regrets, and nothing is predicted

    @property
    def kind(self) -> str:
        return "costs" if self.costs else self.method

    @classmethod
    def fit(
        cls, method: Method, baseline: Baseline, train: Examples, costs: bool = False
    ) -> "View":
        view = cls(method, baseline, None, costs)
        if method == "paper":
            return view
        return replace(view, binning=Binning.fit(view.inputs(train.features, train.predictions)))

    def visible(self, predictions: np.ndarray | None) -> np.ndarray | None:
        return predictions if self.method == "informed" else None

    def inputs(self, features: np.ndarray, predictions: np.ndarray | None) -> np.ndarray:
        inputs = self.baseline.inputs(features, self.visible(predictions))
        return inputs if self.binning is None else self.binning.transform(inputs)

    def targets(self, examples: Examples) -> np.ndarray:
        """The best regressor's signed residual and, for `route`, the others' offsets from it."""
        if self.method == "paper":
            return np.empty((len(examples), 0))
        if self.costs:
            return np.hstack(contrasts(examples.errors, self.baseline)) / 2
        residual = self.baseline.residual(examples)[:, None]
        if self.method == "informed":
            return residual
        offsets = np.delete(self.baseline.offsets(examples.predictions), self.baseline.best, axis=1)
        return np.hstack([residual, offsets])

    def ends(self, examples: Examples) -> np.ndarray:
        inputs = self.inputs(examples.features, examples.predictions)
        return np.hstack([inputs, self.targets(examples)], dtype=np.float32)

    def held_out(self, examples: Examples) -> np.ndarray:
        """Rows laid out as pairs, for a validation loss that has no pair term."""
        ends = self.ends(examples)
        return pair_rules.block(ends, np.roll(ends, 1, axis=0), positive=np.ones(len(ends)))


@dataclass(frozen=True)
class Placed:
    embedding: np.ndarray
    expected: np.ndarray  # each regressor's `label - prediction`, before the neighbours speak


@dataclass(frozen=True)
class Space:
    """The embedding is up to three blocks side by side, each with its own scale.

    They are the encoder's output, the anchor's estimates, and the whitened features. The last
    keeps truly similar rows close, which pays where the label varies faster than models follow.
    """

    view: View
    encoder: Encoder
    anchor: Anchor | CostAnchor | None
    whitening: np.ndarray
    scales: np.ndarray

    def place(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> Placed:
        blocks, expected = self.blocks(features, predictions, fold)
        return Placed(self.join(blocks), expected)

    def blocks(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        visible, baseline = self.view.visible(predictions), self.view.baseline
        inputs = self.view.inputs(features, visible)
        if self.anchor:
            expected = self.anchor.expect(features, visible, fold)
        elif visible is not None:
            expected = -baseline.offsets(visible) * baseline.scale
        else:
            expected = np.zeros((len(features), 1))
        squashed = np.tanh(expected / (2 * baseline.scale))
        whitened = inputs[:, : features.shape[1]].astype(np.float64) @ self.whitening
        return [self.encoder.embed(inputs), squashed, whitened], expected

    def join(self, blocks: list[np.ndarray]) -> np.ndarray:
        scaled = [block * scale for block, scale in zip(blocks, self.scales, strict=True) if scale]
        return np.hstack(scaled).astype(np.float32)

    def leftover(self, examples: Examples, expected: np.ndarray) -> np.ndarray:
        """What `expected` missed. With the predictions in sight, it is one number for them all."""
        if self.view.costs:
            return np.zeros((len(examples), 1), np.float32)
        missed = (examples.residuals - expected).astype(np.float32)
        return missed[:, :1] if self.view.method == "informed" else missed

    def weighted(self, weights: SpaceWeights, blocks: list[np.ndarray]) -> "Space":
        spreads = np.array([np.sqrt(block.var(axis=0).sum()) for block in blocks])
        wanted = np.array([weights.learnt, weights.anchor * bool(self.anchor), weights.features])
        return replace(self, scales=wanted / np.where(spreads > 1e-9, spreads, 1))


def unweighted_space(
    view: View, encoder: Encoder, anchor: Anchor | CostAnchor | None, train: Examples
) -> Space:
    columns = train.features.shape[1]
    inputs = view.inputs(train.features, train.predictions)[:, :columns]
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(inputs, rowvar=False)))
    if view.costs:  # with so few rows, whitening would mostly blow up noise
        return Space(view, encoder, anchor, axes[:, -_COST_FEATURE_AXES:], np.array([1.0, 0, 0]))
    whitening = axes / np.sqrt(np.abs(variances) + 1e-3 * variances.max() + 1e-12)
    return Space(view, encoder, anchor, whitening[:, -_FEATURE_AXES:], np.array([1.0, 0, 0]))


def candidate_weights(view: View) -> list[SpaceWeights]:
    return _CANDIDATE_WEIGHTS[view.kind]
