"""The method of Tyrrell, Bergman, Jones and Beel (2020): a pair loss alone, and a vote."""

from typing import Any

import numpy as np

from personas.config import SpaceWeights
from personas.selection.methods.base import Method
from personas.selection.space import EncoderInputs
from personas.selection.training_data import Ends, TrainingData
from personas.selection.tuning import Trial
from personas.tasks.examples import Baseline, Examples


class Paper(Method):
    rules, barred = ("vote", "mean_error", "weighted"), "replay|anchor"
    spaces, usual_layers = (SpaceWeights(),), (40, 20, 20, 8)

    def inputs(self, train: Examples, baseline: Baseline) -> EncoderInputs:
        return EncoderInputs(baseline, sees_predictions=False)

    def targets(self, rows: Examples, baseline: Baseline) -> np.ndarray:
        return np.empty((len(rows), 0))

    def watched(self, data: TrainingData, ends: Ends) -> np.ndarray:
        return data.validation_pairs(ends)

    def fit_anchor(self, train: Examples, baseline: Baseline) -> None:
        return None

    def decide(self, trial: Trial, baseline: Baseline) -> dict[str, Any]:
        """As published, nothing keeps it from losing to the single best."""
        options = self.neighbour_rules(self.settings.select.rule or "vote")
        tunes = ~trial.validation.calibrates
        return {"pick": min(options, key=lambda rule: trial.pick_losses(rule)[tunes].mean())}
