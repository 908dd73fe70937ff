"""`informed` also sees the pool's predictions. It gives a pick, a blend and an interval."""

from typing import Any

import numpy as np

from personas.config import SpaceWeights
from personas.selection.anchor import Anchor
from personas.selection.methods.base import Method
from personas.selection.tuning import Trial
from personas.tasks.examples import Baseline, Examples


class Informed(Method):
    sees_predictions, rules = True, ("weighted_replay", "replay")
    spaces = (SpaceWeights(features=1), SpaceWeights(features=4), SpaceWeights())

    def targets(self, rows: Examples, baseline: Baseline) -> np.ndarray:
        return baseline.residual(rows)[:, None]

    def fit_anchor(self, train: Examples, baseline: Baseline) -> Anchor:
        rounds, seed = self.settings.train.anchor_rounds, self.settings.seed
        return Anchor.fit(train, baseline, self.task.loss, True, rounds, seed)

    def decide(self, trial: Trial, baseline: Baseline) -> dict[str, Any]:
        select, validation = self.settings.select, trial.validation
        blend = trial.choose(self.neighbour_rules(), trial.blend_losses, select.confidence)
        below, above = np.hstack(
            [near.reach(trial.policy, baseline.scale) for near in trial.chunks]
        )
        misses = validation.examples.label - trial.blends(blend)
        needed = np.where(misses > 0, misses / above, -misses / below)[validation.calibrates]
        stretch = self.task.calibrate(needed, select.coverage)
        return super().decide(trial, baseline) | {"blend": blend, "stretch": stretch}
