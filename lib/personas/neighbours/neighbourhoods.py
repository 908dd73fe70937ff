"""Turn a row's neighbours into a choice of algorithm, and into a sample of likely labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from personas.features.rows import ByRow
from personas.neighbours.index import Neighbours
from personas.neighbours.policy import Policy
from personas.neighbours.revision import Revision
from personas.neighbours.rules import Evidence, NeighbourRule, vote
from personas.neighbours.space import Placed
from personas.tasks.losses import AbsoluteError, Loss, NumberLoss, WeightedSample
from personas.tasks.probabilities import votes
from personas.tasks.task import Classification, PerformanceTable, Regression, Task

Picked = tuple[np.ndarray, np.ndarray]  # each row's algorithm, and what that predicts
Weighted = tuple[np.ndarray, np.ndarray]  # by row and neighbour: a value, and its weight


@dataclass(frozen=True)
class IndexedRows(ByRow):
    """Hold what is known of each indexed row, in the index's order.

    In an export, each is a cell of several rows. A residual is then their middle with its `spread`,
    or for classes each one's mean.
    """

    errors: np.ndarray
    residual: np.ndarray
    weight: np.ndarray | None = None
    keys: np.ndarray | None = None  # a hash of each row's id
    labels: np.ndarray | None = None
    spread: np.ndarray | None = None
    lumped: np.ndarray | None = None  # in an export, the share of each that has the lowest label

    def in_lump(self, lump: float | None, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the share of each of these rows or cells whose label is the `lump`."""
        return np.asarray(self.labels)[rows] == lump if self.lumped is None else self.lumped[rows]

    def anonymous(self, lump: float | None) -> Self:
        """Drop the keys and the labels, and keep of those only what an interval needs."""
        lumped = None if lump is None else self.in_lump(lump).astype(np.float32)
        return replace(self, keys=None, labels=None, lumped=lumped)

    @cached_property
    def replayed(self) -> np.ndarray:
        """Return the residuals to replay. Cells have two each: all the low ones, then the high."""
        if self.spread is None:
            return self.residual
        return np.vstack([self.residual - self.spread, self.residual + self.spread])


@dataclass(frozen=True)
class Neighbourhoods:
    """Hold rows with their neighbours looked up, to which any rule can be applied.

    This much needs only the neighbours' errors. The subclasses also replay their labels.
    """

    features: np.ndarray
    predictions: np.ndarray | None
    placed: Placed
    neighbours: Neighbours
    indexed: IndexedRows
    loss: Loss
    revision: Revision | None = None  # the indexed errors have been extended by it already

    def ranking(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray:
        """Return the algorithms' positions, best first."""
        if by is None:
            return np.tile(policy.overall_ranking, (len(self.features), 1))
        if by.evidence is Evidence.PLACES:
            return vote(self.indexed.errors[self.neighbours.positions[:, : by.k]])
        charged = self.expected_errors(by, policy) + policy.penalties
        charged[:, list(policy.idle)] = np.inf
        # A tie, as among classifiers that agree, goes to the one with the better standing.
        places = np.broadcast_to(np.argsort(policy.overall_ranking or [0]), charged.shape)
        return np.asarray(np.lexsort((places, charged)))

    def expected_errors(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray:
        if by is None:
            means = np.average(self.indexed.errors.astype(float), 0, self.indexed.weight)
            return np.tile(means, (len(self.features), 1))
        nearest, weights = self.nearest(by)
        means = (weights[:, None] @ self.indexed.errors[nearest])[:, 0]
        if by.evidence is Evidence.ERRORS_AND_BASE_MODEL and self.placed.expected.shape[1] > 1:
            base = self.placed.expected
            base = self.revision.extended(base) if self.revision else base
            means = means + by.base_share * (base - means)
        if not (revision := self.revision):
            return np.asarray(means)
        level = self.level(revision.levels)
        means = means + revision.by_row(self.features, self.placed.embedding, level)
        return np.asarray(means - means.min(axis=1, keepdims=True).clip(max=0))

    def level(self, levels: np.ndarray) -> np.ndarray:
        """Average a figure of the indexed rows over each row's neighbours."""
        return np.asarray(levels[self.neighbours.positions].mean(axis=1, dtype=float))

    def nearest(self, by: NeighbourRule) -> Weighted:
        """Return the neighbours' positions, and weights that add up to 1 for each row."""
        positions, weights = self.neighbours.positions[:, : by.k], by.closeness(self.neighbours)
        if self.indexed.weight is not None:
            weights = weights * self.indexed.weight[positions]
        return positions, weights / weights.sum(axis=1, keepdims=True)

    def blend(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray | None:
        """Return the best estimate under the replayed labels."""
        return None

    def with_interval(
        self, policy: Policy, scale: float, widening: np.ndarray, blend: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Return the blend, and for a number the ends of its interval.

        A given `blend` moves them, and each row's `widening` is added on both sides.
        """
        blend = self.blend(policy.blend, policy) if blend is None else blend
        return [policy.possible(np.asarray(blend))]

    def consensus(self, picked: Picked, policy: Policy) -> np.ndarray:
        """Return the estimate that the neighbours' labels alone would give, whatever is served."""
        raise NotImplementedError("the rows of a performance table have no label")

    def expected_loss(self, estimate: np.ndarray, picked: Picked, policy: Policy) -> np.ndarray:
        """Return the expected loss of any estimate. Without labels to replay, it is the pick's."""
        return np.asarray(
            self.expected_errors(policy.pick, policy)[np.arange(len(estimate)), picked[0]]
        )


@dataclass(frozen=True)
class OfNumbers(Neighbourhoods):
    loss: NumberLoss
    # The pick, the blend and the interval mostly follow one rule, and so share its replay.
    _replays: dict[NeighbourRule, tuple[np.ndarray, WeightedSample]] = field(
        default_factory=dict, init=False, repr=False
    )

    def expected_errors(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray:
        if by is None or by.evidence is not Evidence.REPLAY:
            return super().expected_errors(by, policy)
        nearest, sample = self._replay(by)
        if self.predictions is None:
            residuals = self.placed.expected[:, None] + self.indexed.replayed[nearest]
            return self.loss.of_residuals.expected(residuals, sample.weights, 0)
        start = self._base_estimate + self._shrinkage(by, policy) + policy.correction.shift
        labels = start[:, None] + sample.outcomes
        return self.loss.expected(labels[..., None], sample.weights, self.predictions[:, None])

    def blend(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray:
        estimate = self._estimate(by, policy, self.loss)
        return estimate if by is None else policy.correction(estimate)

    def with_interval(
        self, policy: Policy, scale: float, widening: np.ndarray, blend: np.ndarray | None = None
    ) -> list[np.ndarray]:
        centre, below, above = self._sides(policy, scale, blend)
        blend = self.blend(policy.blend, policy) if blend is None else blend
        found = np.array([blend, centre - below, centre + above])
        if policy.lump is not None:
            # The calibration can reach its coverage on the lump alone, and so tells nothing here.
            is_likely = self._lump_share(policy) >= (1 - policy.coverage) / 2
            highest = np.maximum(found[2], centre + self.spread(policy)[2]).clip(policy.lump)
            found[1:, is_likely] = np.full(is_likely.sum(), policy.lump), highest[is_likely]
        low, high = policy.label_bounds
        if low is not None:
            found = np.where(found[2] >= low, np.maximum(found, low), found)
        if high is not None:
            found = np.where(found[1] <= high, np.minimum(found, high), found)
        found += np.outer([0, -1, 1], widening)
        return list(map(policy.possible, np.maximum(found, self.loss.lowest)))

    def quantiles(
        self,
        levels: Sequence[float],
        policy: Policy,
        scale: float,
        widening: np.ndarray,
        blend: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return (rows, levels). Each lies as far out as that share of the calibration rows did."""
        centre, below, above = self._sides(policy, scale, blend)
        misses = policy.miss_at(levels)[:, None]
        found = centre + misses * (np.where(misses > 0, above, below) + widening)
        if policy.lump is not None:
            is_within = np.array(levels)[:, None] <= self._lump_share(policy)
            found = np.where(is_within, policy.lump, found.clip(policy.lump))
        return np.array([policy.possible(each.clip(self.loss.lowest)) for each in found]).T

    def _sides(self, policy: Policy, scale: float, blend: np.ndarray | None) -> np.ndarray:
        """Return the centre, and how far the calibrated interval goes below and above it."""
        centre, *spread = self.spread(policy, blend)
        sides = policy.interval_factor * (np.array(spread) + policy.least_spread * scale)
        if policy.horizon:
            deviation = policy.horizon.deviation(self.features, centre)
            sides = np.hypot(sides, ndtri((1 + policy.coverage) / 2) * deviation)
        return np.vstack([centre, sides])

    def _lump_share(self, policy: Policy) -> np.ndarray:
        nearest, weights = self.nearest(policy.widest)
        return np.asarray((weights * self.indexed.in_lump(policy.lump, nearest)).sum(axis=1))

    def spread(self, policy: Policy, blend: np.ndarray | None = None) -> np.ndarray:
        """Return the middle of the replayed labels, and how far they spread below and above it."""
        tail, (_, sample) = (1 - policy.coverage) / 2, self._replay(policy.widest)
        low, median, high = sample.quantiles([tail, 0.5, 1 - tail]).astype(np.float64)
        centre = self._estimate(policy.blend, policy, AbsoluteError())
        if blend is not None:
            centre = centre + blend - self.blend(policy.blend, policy)
        return np.array([centre, median - low, high - median])

    def expected_loss(self, estimate: np.ndarray, picked: Picked, policy: Policy) -> np.ndarray:
        labels, weights = self._likely_labels(picked, policy)
        return np.asarray((weights * self.loss(labels, estimate[:, None])).sum(axis=1))

    def consensus(self, picked: Picked, policy: Policy) -> np.ndarray:
        return self.loss.best_estimate(*self._likely_labels(picked, policy))

    def _likely_labels(self, picked: Picked, policy: Policy) -> Weighted:
        """Return the labels that a row's neighbours suggest, and their weights.

        The pick's prediction turns its replayed residuals into labels.
        """
        (choice, prediction), (nearest, sample) = picked, self._replay(policy.widest)
        expected, residual = self.placed.expected, self.indexed.replayed
        base_estimate = prediction + expected[np.arange(len(choice)), choice % expected.shape[1]]
        own = sample.outcomes if residual.shape[1] == 1 else residual[nearest, choice[:, None]]
        return base_estimate[:, None] + own, sample.weights

    def _estimate(self, by: NeighbourRule | None, policy: Policy, loss: NumberLoss) -> np.ndarray:
        assert self.predictions is not None
        if by is None:
            return self.predictions[:, policy.overall_ranking[0]]
        estimate = self._base_estimate + self._replay(by)[1].best_estimate(loss)
        lowest = policy.least_share * self._base_estimate if policy.least_share else -np.inf
        return np.asarray(
            (estimate + self._shrinkage(by, policy)).clip(lowest).clip(self.loss.lowest)
        )

    def _shrinkage(self, by: NeighbourRule, policy: Policy) -> np.ndarray | float:
        """Return how far the replayed labels are moved back towards the ensemble's estimate."""
        if policy.neighbour_share == 1:
            return 0
        correction = self._replay(by)[1].best_estimate(self.loss) - self.placed.withheld
        return np.asarray((policy.neighbour_share - 1) * correction)

    @property
    def _base_estimate(self) -> np.ndarray:
        """Return the base model's estimate of the label, which is the same from every regressor."""
        assert self.predictions is not None
        return np.asarray(self.predictions[:, 0] + self.placed.expected[:, 0])

    def _replay(self, by: NeighbourRule) -> tuple[np.ndarray, WeightedSample]:
        """Return the neighbours' positions in `indexed.replayed`, and their residuals."""
        if by not in self._replays:
            nearest, weights = self.nearest(by)
            if self.indexed.spread is not None:
                nearest = np.hstack([nearest, nearest + len(self.indexed.spread)])
                weights = np.tile(weights / 2, 2)
            for oldest in list(self._replays)[:-1]:  # validation tries dozens of rules
                del self._replays[oldest]
            residuals = self.indexed.replayed[:, 0].take(nearest)
            self._replays[by] = nearest, WeightedSample(residuals, weights)
        return self._replays[by]


class OfClasses(Neighbourhoods):
    def expected_errors(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray:
        if by is None or by.evidence is not Evidence.REPLAY:
            return super().expected_errors(by, policy)
        assert self.predictions is not None
        return self._expected(self.blend(by, policy), self.predictions)

    def blend(self, by: NeighbourRule | None, policy: Policy) -> np.ndarray:
        assert self.predictions is not None
        if by is None:
            return self.predictions[:, policy.overall_ranking[0]]
        base, share = self.placed.expected, policy.neighbour_share
        mixed = policy.mix.of(base, self.votes(by, base.shape[1]))
        return mixed if share == 1 else base + share * (mixed - base)

    def votes(self, by: NeighbourRule, classes: int) -> np.ndarray:
        """Return each class's probability, as the neighbours see it."""
        nearest, weights = self.nearest(by)
        if self.indexed.residual.shape[1] != classes:  # each has its own class
            return votes(self.indexed.residual[nearest, 0], weights, classes)
        means = (weights[:, None] @ self.indexed.residual[nearest])[:, 0]
        if self.indexed.residual[0].sum() > 0.5:  # cells, whose shares of the classes add up to 1
            return np.asarray(means)
        return np.asarray((self.placed.expected + means).clip(0, 1))  # two residuals add up to 0

    def expected_loss(self, estimate: np.ndarray, picked: Picked, policy: Policy) -> np.ndarray:
        if self.predictions is None:
            likely = self.votes(policy.widest, estimate.shape[1])
        else:
            likely = self.blend(policy.widest, policy)
        return self._expected(likely, estimate[:, None])[:, 0]

    def consensus(self, picked: Picked, policy: Policy) -> np.ndarray:
        return self.votes(policy.widest, picked[1].shape[1])

    def _expected(self, likely: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        classes = np.arange(likely.shape[1])[None, :, None]
        return self.loss.expected(classes, likely, predictions[:, None])


OF_TASK: dict[type[Task], type[Neighbourhoods]] = {
    Regression: OfNumbers,
    Classification: OfClasses,
    PerformanceTable: Neighbourhoods,
}
