"""`route` picks from the features alone, so only the chosen algorithm has to run."""

import numpy as np

from personas.config import SpaceWeights
from personas.selection.anchor import Anchor
from personas.selection.cost_anchor import CostAnchor, contrasts
from personas.selection.methods.base import Method
from personas.tasks.examples import Baseline, Examples

_REGRET_K = 32
_REGRET_AXES = 48


class Route(Method):
    weighs_costs, rules = True, ("weighted_replay", "replay", "weighted", "mean_error")
    spaces = (SpaceWeights(anchor=1, features=2), SpaceWeights(anchor=2))

    def targets(self, rows: Examples, baseline: Baseline) -> np.ndarray:
        """The best regressor's signed residual, and the others' offsets from it."""
        offsets = np.delete(baseline.offsets(rows.predictions), baseline.best, axis=1)
        return np.column_stack([baseline.residual(rows), offsets])

    def fit_anchor(self, train: Examples, baseline: Baseline) -> Anchor:
        rounds, seed = self.settings.train.anchor_rounds, self.settings.seed
        return Anchor.fit(train, baseline, self.task.loss, False, rounds, seed)


class RouteByRegret(Method):
    """For a performance table, which has no label to replay and often only hundreds of rows."""

    weighs_costs, rules, barred = True, ("weighted_anchor", "weighted", "mean_error"), "replay"
    spaces = (SpaceWeights(features=1),)

    def targets(self, rows: Examples, baseline: Baseline) -> np.ndarray:
        return np.hstack(contrasts(rows.errors, baseline)) / 2

    def fit_anchor(self, train: Examples, baseline: Baseline) -> CostAnchor:
        return CostAnchor.fit(train, baseline, self.settings.seed)

    def feature_axes(self, variances: np.ndarray, axes: np.ndarray) -> np.ndarray:
        return axes[:, -_REGRET_AXES:]  # with so few rows, whitening would mostly blow up noise

    def k_preference(self, k: int) -> int:
        return abs(k - _REGRET_K)
