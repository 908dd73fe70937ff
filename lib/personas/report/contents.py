"""Hold what the report shows. Each part is a small table or a bounded sample."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from personas.evaluation.served import ServedRows
from personas.tasks.decision_rule import DecisionRule
from personas.tasks.examples import Examples


@dataclass(frozen=True)
class ReportData:
    metrics: pd.DataFrame  # by selector
    personas: pd.DataFrame
    importance: pd.DataFrame
    segments: pd.DataFrame | None
    pick_shares: pd.DataFrame
    ranks: pd.DataFrame
    regressors: pd.DataFrame  # with `oracle_rise` and `pick_rise`: the cost of going without each
    pairs: pd.DataFrame
    learning_curve: pd.DataFrame | None
    frontier: pd.DataFrame | None
    served: ServedRows  # a sample of the test rows
    rows: Examples  # and one of the validation rows
    performance: np.ndarray  # of those
    single_best: str
    usable: list[str]  # the algorithms that someone might use
    classes: tuple[str, ...]
    decision_rule: DecisionRule
    serves: str
    pick: str | None

    @property
    def positive(self) -> str | None:
        position = self.decision_rule.positive
        return None if position is None else self.classes[position]
