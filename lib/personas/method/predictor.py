"""A whole trained model. It needs neither Spark nor torch; the selection UDF only wraps it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.method.inference import Hints
from personas.method.inputs import InputRecord
from personas.method.pool import Pool
from personas.method.selector import Selector


@dataclass(frozen=True)
class Predictor:
    inputs: InputRecord
    pool: Pool
    selector: Selector

    def predict(self, frame: pd.DataFrame, all_predictions: bool = False) -> pd.DataFrame:
        """Select for rows that have the columns of the training input."""
        frame = frame.rename(columns=str)
        found = self.inputs.match(list(frame.columns))
        table = pa.table({name: pa.array(frame[there]) for name, there in found.items()})
        parsed = self.inputs.schema_for(table, Hints()).parse(table)
        return self.select(self.inputs.encoding.transform(parsed), all_predictions).set_axis(
            frame.index
        )

    def select(self, features: np.ndarray, all_predictions: bool = False) -> pd.DataFrame:
        """Select for encoded rows. Unless all are needed, only a row's chosen regressor runs."""
        if len(features) == 0:
            return self.select(np.zeros((1, features.shape[1]), np.float32), all_predictions)[:0]
        runs_all = all_predictions or self.selector.space.view.method == "informed"
        predictions = self.pool.predict(features) if runs_all else None
        decided = self.selector.decide(features, predictions)
        choice = decided.pop("choice")
        if predictions is None:
            prediction = self.pool.predict_chosen(features, choice)
        else:
            prediction = predictions[np.arange(len(choice)), choice]
        columns = {"algorithm": np.array(self.pool.names)[choice], "prediction": prediction}
        columns |= decided
        if all_predictions and predictions is not None:
            columns |= dict(zip(self.pool.names, predictions.T, strict=True))
        return pd.DataFrame(columns)
