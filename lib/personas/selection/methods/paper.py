"""The method of Tyrrell, Bergman, Jones and Beel (2020): a pair loss alone, and a vote."""

from typing import Any, ClassVar

import numpy as np

from personas.selection.methods.by_pairs import ByPairs
from personas.selection.space import EncoderInputs, Space
from personas.selection.training_data import Ends, TrainingData
from personas.selection.tuning import Trial
from personas.tasks.examples import Baseline, Examples


class Paper(ByPairs):
    rules, barred = ("vote", "mean_error", "weighted"), "replay|anchor"
    usual: ClassVar[dict[str, Any]] = {
        "layers": [40, 20, 20, 8],
        "min_steps": 1_500,
        "learning_rate": 0.006,
    }

    def inputs(self, train: Examples, baseline: Baseline) -> EncoderInputs:
        return EncoderInputs(baseline, sees_predictions=False)

    def targets(self, rows: Examples, baseline: Baseline) -> np.ndarray:
        return np.empty((len(rows), 0))

    def watched(self, data: TrainingData, ends: Ends) -> np.ndarray:
        return data.validation_pairs(ends)

    def decide(self, trial: Trial, space: Space) -> dict[str, Any]:
        """As published, nothing keeps it from losing to the single best."""
        options = self.neighbour_rules(space, self.settings.select.rule or "vote")
        tunes, rows = ~trial.validation.calibrates, trial.validation.tuning
        losses = [rows.mean(trial.pick_losses(rule)[tunes]) for rule in options]
        return {"pick": options[np.argmin(losses)]}
