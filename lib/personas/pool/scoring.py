"""Compute every algorithm's prediction and error for a batch of rows that it has not seen.

In a performance table the predictions are the costs and the label is the row's best, so that an
error is a regret.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.engine import Shared
from personas.ingest.packing import bytes_column, matrix
from personas.pool.pool import Pool
from personas.tasks.examples import by_fold, without_outliers
from personas.tasks.not_run import MOST_WEIGHT, NotRun
from personas.tasks.splits import fold_of
from personas.tasks.task import Classification, PerformanceTable, Task


@dataclass(frozen=True)
class GapFiller:
    """Fill the gaps of a table whose absent results were never run."""

    not_run: Shared[NotRun]
    propensity: str | None  # its slot among the raw columns
    sign: int  # that turns a result into a cost

    def best_and_regrets(
        self, features: np.ndarray, raw: pd.DataFrame, results: np.ndarray, is_test: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        chances = raw[self.propensity].to_numpy() if self.propensity else None
        most_weight = np.where(is_test, np.inf, MOST_WEIGHT)
        costs = self.sign * self.not_run.get().filled(features, results, chances, most_weight)
        return self.sign * costs.min(axis=1), costs - costs.min(axis=1, keepdims=True)


@dataclass(frozen=True)
class Scorer:
    """Score every algorithm on a batch. This is the pandas UDF behind the table `errors`."""

    pool: Shared[Pool]
    fold_pools: Shared[list[Pool]]  # each has not seen the train rows of its fold
    task: Task
    label_range: tuple[float, float] | None = None  # far beyond which a prediction is an outlier
    gaps: GapFiller | None = None
    worst_regret: float = np.nan  # of all train rows, which a failed run is given

    @property
    def types(self) -> dict[str, pa.DataType]:
        """Return the columns that it makes. The features ride along, packed as bytes."""
        names, has_classes = self.pool.get().names, isinstance(self.task, Classification)
        answer = pa.list_(pa.float64()) if has_classes else pa.float64()
        return {
            **({"label": pa.float64()} if self.gaps else {}),
            "predictions": pa.struct(dict.fromkeys(names, answer)),
            "errors": pa.struct(dict.fromkeys(names, pa.float64())),
            "features": pa.binary(),
            "worst": pa.float64(),  # null if no algorithm answers
        }

    def __call__(self, **columns: Any) -> pd.DataFrame:
        """Score a batch of the table `rows`, given each of its columns by name."""
        features, task, split = matrix(columns["features"]), self.task, columns["split"].to_numpy()
        label = columns.get("class_number", columns["label"]).to_numpy()
        raw = columns.get("raw", pd.DataFrame(index=range(len(label))))
        pools = [*self.fold_pools.get(), self.pool.get()]
        fold = np.full(len(label), folds := len(pools) - 1)
        if folds:
            own = fold_of(columns["unit"].to_numpy(), columns["block"].to_numpy(), folds)
            fold = np.where(split == "train", own, fold)
        predicted = by_fold(fold, lambda k, rows: pools[k].predict(features[rows], raw[rows]))
        predicted = without_outliers(predicted, self.label_range)

        losses = task.loss(label[:, None], predicted)
        if isinstance(task, PerformanceTable) and task.cutoff:
            losses = task.errors(predicted, label)
        if self.gaps:
            label, losses = self.gaps.best_and_regrets(features, raw, predicted, split == "test")
        # A missing answer is as bad as the row's worst, and a missing run as the table's worst.
        worst = np.fmax(np.fmax.reduce(losses, axis=1), self.worst_regret)
        losses = np.where(np.isnan(losses), worst[:, None], losses)

        found: dict[Any, Any] = {"label": label, "worst": worst}
        for name, own, loss in zip(
            pools[-1].names, predicted.swapaxes(0, 1), losses.T, strict=True
        ):
            found |= {
                ("predictions", name): list(own) if own.ndim > 1 else own,
                ("errors", name): loss,
            }
        return pd.DataFrame(found | {"features": bytes_column(features).to_pandas()})
