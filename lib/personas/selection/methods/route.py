"""`route` picks from the features alone, so only the chosen algorithm has to run."""

from typing import Any, ClassVar

import numpy as np

from personas.config import Rule, SpaceWeights
from personas.embedding import pair_rules
from personas.selection.cost_anchor import CostAnchor, contrasts
from personas.selection.duels import Duels
from personas.selection.methods.by_pairs import ByPairs
from personas.selection.methods.by_residuals import ByResiduals
from personas.selection.neighbourhoods import Neighbourhoods
from personas.selection.rules import NeighbourRule, Policy
from personas.selection.schedules import Scheduler
from personas.selection.space import EncoderInputs, Space
from personas.selection.training_data import Ends, TrainingData
from personas.tasks.examples import Baseline, Examples

_REGRET_K = 32
_REGRET_AXES = 48
_WATCHED_ROWS = 20_000
_SPARSE_ANCHOR_SHARE = 0.85


class Route(ByResiduals):
    weighs_costs = True
    rules = ("softmax_replay", "weighted_replay", "replay", "weighted", "mean_error")

    def judge(self, near: Neighbourhoods, rows: Examples, space: Space) -> float:
        return float(
            rows.mean(rows.errors_by(near.ranking(self.neighbour_rules(space)[0], Policy())))
        )


class RouteByErrors(ByPairs):
    """Where there is no residual to replay: for classes, and for performance tables."""

    weighs_costs, rules, barred = True, ("weighted_anchor", "weighted", "mean_error"), "replay"
    weights = SpaceWeights(features=1)
    usual: ClassVar[dict[str, Any]] = {
        "layers": [128, 128, 16],
        "min_steps": 1_500,
        "learning_rate": 0.006,
    }

    def inputs(self, train: Examples, baseline: Baseline) -> EncoderInputs:
        return EncoderInputs(baseline, sees_predictions=False).binned(train)

    def targets(self, rows: Examples, baseline: Baseline) -> np.ndarray:
        return np.hstack(contrasts(rows.errors, baseline)) / 2

    def watched(self, data: TrainingData, ends: Ends) -> np.ndarray:
        """Rows laid out as pairs, since the validation loss has no pair term."""
        rows = ends(data.tuning[:_WATCHED_ROWS])
        return pair_rules.as_shard(rows, np.roll(rows, 1, axis=0), positive=np.ones(len(rows)))

    def fit_anchor(self, train: Examples, baseline: Baseline) -> CostAnchor:
        if self.settings.data.text:
            return CostAnchor.fit_linear(train, baseline)
        return CostAnchor.fit(train, baseline, self.settings.seed)

    def feature_axes(self, inputs: np.ndarray) -> np.ndarray:
        """With so few rows, whitening would mostly blow up noise."""
        _, axes = np.linalg.eigh(np.atleast_2d(np.cov(inputs, rowvar=False)))
        return np.asarray(axes[:, -_REGRET_AXES:])

    def scheduler(self, data: TrainingData) -> Scheduler | None:
        if not (cutoff := self.settings.data.cutoff):
            return None
        rule = NeighbourRule(rule="weighted", k=_REGRET_K)
        return Scheduler(cutoff, Duels.fit(data.train, self.settings.seed), rule)

    def neighbour_rules(self, space: Space, only: Rule | None = None) -> list[NeighbourRule]:
        rules = super().neighbour_rules(space, only)
        if self.settings.data.absent != "not_run":
            return rules
        # Few neighbours have a result for any one algorithm, and the anchor draws on every row.
        return [rule.model_copy(update={"anchor_share": _SPARSE_ANCHOR_SHARE}) for rule in rules]

    def k_preference(self, k: int) -> int:
        return -k if self.settings.data.text else abs(k - _REGRET_K)
