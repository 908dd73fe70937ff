"""`informed` also sees the pool's predictions. It gives a pick, a blend and an interval."""

from typing import Any, cast

from personas.selection.methods.by_residuals import ByResiduals
from personas.selection.neighbourhoods import Neighbourhoods, OfNumbers, stretch_needed
from personas.selection.rules import Policy
from personas.selection.space import Space
from personas.selection.tuning import Trial
from personas.tasks.examples import Examples


class Informed(ByResiduals):
    sees_predictions, rules = True, ("softmax_replay", "weighted_replay", "replay")

    def judge(self, near: Neighbourhoods, rows: Examples, space: Space) -> float:
        blend = near.blend(self.neighbour_rules(space)[0], Policy())
        return float(rows.mean(self.task.loss(rows.label, blend)))

    def decide(self, trial: Trial, space: Space) -> dict[str, Any]:
        select, rows = self.settings.select, trial.validation.examples
        decided = super().decide(trial, space)
        blend = trial.choose_blend(self.neighbour_rules(space), decided["pick"], select.confidence)
        policy = trial.policy.model_copy(update={"blend": blend})
        calibrates = trial.validation.calibrates
        needed = stretch_needed(
            cast(list[OfNumbers], trial.chunks), rows.label, policy, space.baseline.scale
        )
        stretch = self.task.calibrate(needed[calibrates], rows.weight[calibrates], select.coverage)
        return decided | {"blend": blend, "stretch": stretch}
