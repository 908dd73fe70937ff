"""`informed` also sees the pool's predictions. It gives a pick, a blend and an interval."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from personas.selection import intervals
from personas.selection.methods.by_residuals import ByResiduals
from personas.selection.neighbourhoods import Neighbourhoods, OfNumbers
from personas.selection.rules import NeighbourRule, Policy
from personas.selection.space import Space
from personas.selection.tuning import Trial
from personas.tasks.examples import Examples
from personas.tasks.losses import Correction


class Informed(ByResiduals):
    sees_predictions, rules = True, ("softmax_replay", "weighted_replay", "replay")

    def judge(self, near: Neighbourhoods, rows: Examples, space: Space) -> float:
        blend = near.blend(self.neighbour_rules(space)[0], Policy())
        return float(rows.mean(self.task.loss(rows.label, blend)))

    def decide(self, trial: Trial, space: Space) -> dict[str, Any]:
        select, rows = self.settings.select, trial.validation.examples
        options, chunks = self.neighbour_rules(space), cast(list[OfNumbers], trial.chunks)

        def correction(rule: NeighbourRule) -> dict[str, Correction]:
            blends = np.concatenate([near.blend(rule, Policy()) for near in chunks])
            return {"correction": self.loss.correction(rows.label, blends, rows.weight)}

        trial = replace(trial, policy=trial.policy.model_copy(update=correction(options[0])))
        decided = super().decide(trial, space)
        decided["blend"] = trial.choose_blend(options, decided["pick"], select.confidence)
        decided |= correction(decided["blend"] or options[0])
        reach = intervals.reaches(chunks, trial.policy.model_copy(update=decided))
        calibrates, scale = trial.validation.calibrates, space.baseline.scale
        return decided | intervals.calibrated(
            reach, rows, calibrates, select.coverage, scale, self.task
        )
