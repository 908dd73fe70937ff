"""A sample of validation rows, kept unencoded so that an earlier model can be tried on it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.method import cells, performance
from personas.method.predictor import Predictor
from personas.method.schema import plain


@dataclass(frozen=True)
class Holdout:
    keys: np.ndarray
    label: np.ndarray
    parsed: dict[tuple[str, str], pa.ChunkedArray]  # by title and kind
    raw: pd.DataFrame  # by name
    answers: tuple[str, ...]

    def errors(self, predictor: Predictor) -> np.ndarray | None:
        """The error of each row's pick, unless the model needs a column that is not here."""
        inputs = predictor.inputs
        try:
            parsed = {c.slot: self.parsed[c.title, c.kind] for c in inputs.encoding.columns}
            parsed |= {
                each.column.slot: cells.as_learnt(plain(parsed[each.column.slot]), each.levels)
                for each in inputs.encoding.features
                if each.levels
            }
            raw = pd.DataFrame({c.slot: self.raw[c.name] for c in inputs.raw}, self.raw.index)
        except KeyError:
            return None
        chosen = predictor.select(inputs.encoding.transform(pa.table(parsed)), raw)
        if predictor.selector.space.view.costs:
            gaps = self.raw[list(self.answers)].sub(self.label, axis=0).abs()
            runs = gaps.replace(np.inf, np.nan).reindex(
                columns=gaps.columns.union(predictor.pool.names)
            )
            picked = runs.columns.get_indexer(chosen["algorithm"])
            return performance.regrets(runs.to_numpy())[np.arange(len(picked)), picked]
        missed = np.abs(chosen["prediction"].to_numpy() - self.label)
        return np.nan_to_num(missed, nan=np.ptp(self.label))
