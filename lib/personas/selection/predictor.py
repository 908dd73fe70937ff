"""A whole trained model. It needs neither Spark nor torch; the selection UDF only wraps it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from personas.features.inputs import InputRecord
from personas.pool.algorithms import Pool
from personas.selection.selector import Selector
from personas.tasks.task import INTERVAL


@dataclass(frozen=True)
class Predictor:
    inputs: InputRecord
    pool: Pool
    selector: Selector

    @property
    def columns(self) -> dict[str, str]:
        return self.selector.space.task.columns(self.selector.space.inputs.sees_predictions)

    def predict(self, frame: pd.DataFrame, all_predictions: bool = False) -> pd.DataFrame:
        """Select for rows that have the columns of the training input."""
        return self.select(*self.inputs.read(frame), all_predictions).set_axis(frame.index)

    def select(
        self, features: np.ndarray, raw: pd.DataFrame, all_predictions: bool = False
    ) -> pd.DataFrame:
        """Select for encoded rows. Unless all are needed, only a row's chosen regressor runs."""
        space, names = self.selector.space, np.array(self.pool.names, object)
        if len(features) == 0:
            blank = np.zeros((1, features.shape[1]), np.float32)
            return self.select(blank, raw.reindex([0]), all_predictions)[:0]
        runs_all = space.task.has_predictions and (all_predictions or space.inputs.sees_predictions)
        predictions = self.pool.predict(features, raw) if runs_all else None
        selection = self.selector.decide(features, predictions)
        ranking, prediction = selection.ranking, selection.expected_regret
        choice, listed = ranking[:, 0], None
        if prediction is None:
            choice, prediction = self.pool.first_answer(ranking, features, raw, predictions)
        else:
            listed = names[ranking].tolist()
        found = vars(selection) | {"algorithm": names[choice], "prediction": prediction}
        chosen = pd.DataFrame({name: found[name] for name in self.columns if name != "ranking"})
        unanswered = np.isnan(prediction)
        chosen.loc[unanswered, "algorithm"] = None
        chosen.loc[unanswered, chosen.columns.intersection(INTERVAL)] = np.nan
        if all_predictions and runs_all:
            chosen[[f"predictions.{name}" for name in names]] = predictions
        return chosen if listed is None else chosen.assign(ranking=listed)
