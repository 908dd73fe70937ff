"""A sample of validation rows, kept unencoded so that an earlier model can be tried on it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.features import cells
from personas.features.schema import plain
from personas.selection.predictor import Predictor


@dataclass(frozen=True)
class Holdout:
    keys: np.ndarray
    label: np.ndarray
    parsed: pa.Table  # its columns are called by kind and title
    raw: pa.Table  # by name
    answers: tuple[str, ...]

    def errors(self, predictor: Predictor) -> np.ndarray | None:
        """The error of each row's pick, unless the model needs a column that is not here."""
        inputs, task, given = predictor.inputs, predictor.selector.space.task, self.raw.to_pandas()
        try:
            parsed = {c.slot: self.parsed[f"{c.kind} {c.title}"] for c in inputs.encoding.columns}
            raw = pd.DataFrame({c.slot: given[c.name] for c in inputs.raw}, given.index)
        except KeyError:
            return None
        for each in (each for each in inputs.encoding.features if each.levels):
            parsed[each.column.slot] = cells.as_learnt(plain(parsed[each.column.slot]), each.levels)
        chosen = predictor.select(inputs.encoding.transform(pa.table(parsed)), raw)
        if task.has_predictions:
            missed = task.loss(self.label, chosen["prediction"].to_numpy())
            return np.asarray(
                np.nan_to_num(missed, nan=task.loss(self.label.min(), self.label.max()))
            )
        names = pd.Index(self.answers).union(predictor.pool.names)
        regrets = task.errors(
            given[list(self.answers)].reindex(columns=names).to_numpy(), self.label
        )
        return regrets[np.arange(len(chosen)), names.get_indexer(chosen["algorithm"])]
