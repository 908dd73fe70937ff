"""Hold what the report shows. Each part is a small table or a bounded sample."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from personas.tasks.examples import Examples


@dataclass(frozen=True)
class ReportData:
    metrics: pd.DataFrame
    personas: pd.DataFrame
    pick_shares: pd.DataFrame
    ranks: pd.DataFrame
    regressors: pd.DataFrame  # with `oracle_rise` and `pick_rise`: the cost of going without each
    pairs: pd.DataFrame
    learning_curve: pd.DataFrame | None
    frontier: pd.DataFrame | None
    # The rest describes one sample of validation rows.
    rows: Examples
    performance: np.ndarray
    single_best: str
    classes: tuple[str, ...]
    probabilities: np.ndarray | None  # of the estimate
    pick: str | None
