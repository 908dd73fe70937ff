"""`informed` also sees the pool's predictions. It gives a pick, a blend and an interval."""

from typing import Any

import numpy as np

from personas.selection.methods.by_neighbours import ByNeighbours
from personas.selection.rules import Neighbourhoods, Policy
from personas.selection.space import Space
from personas.selection.tuning import Trial
from personas.tasks.examples import Examples


class Informed(ByNeighbours):
    sees_predictions, rules = True, ("softmax_replay", "weighted_replay", "replay")

    def judge(self, near: Neighbourhoods, rows: Examples, space: Space) -> float:
        blend = near.blend(self.neighbour_rules(space)[0], Policy(standing=(), widest_k=0))
        return float(self.task.loss(rows.label, blend).mean())

    def decide(self, trial: Trial, space: Space) -> dict[str, Any]:
        select, validation = self.settings.select, trial.validation
        blend = trial.choose(self.neighbour_rules(space), trial.blend_losses, select.confidence)
        spread = {"spread": "softmax_replay" if space.weighs_by_distance else "replay"}
        policy = trial.policy.model_copy(update=spread)
        below, above = np.hstack(
            [near.reach(policy, space.baseline.scale) for near in trial.chunks]
        )
        misses = validation.examples.label - trial.blends(blend)
        needed = np.where(misses > 0, misses / above, -misses / below)[validation.calibrates]
        stretch = self.task.calibrate(needed, select.coverage)
        return super().decide(trial, space) | spread | {"blend": blend, "stretch": stretch}
