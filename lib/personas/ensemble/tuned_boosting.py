"""What a competent user would do instead: tune LightGBM and CatBoost, and keep the best model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from personas.features.blocks import Blocks
from personas.features.encoding import MISSING
from personas.parallel import Fitting
from personas.pool import boosting
from personas.pool.labelled import PoolRows
from personas.pool.teaching import ask
from personas.tasks.answers import Prediction
from personas.tasks.examples import Examples
from personas.tasks.losses import Loss, NumberLoss, SquaredError
from personas.tasks.probabilities import over_all_classes, with_doubt
from personas.tasks.task import Classification, Task

_PATIENCE = 100
_SEARCH_ROWS = 40_000
_DOUBT = 1e-5  # left for a class that it has not met


class Rows(NamedTuple):
    table: pd.DataFrame
    target: np.ndarray
    weight: np.ndarray


Fit = Callable[[Rows], Any]


@dataclass(frozen=True)
class TunedBoosting:
    model: Any
    blocks: Blocks
    centre: float = 0
    scale: float = 1
    known: np.ndarray | None = None  # the classes that it has met
    classes: int = 0

    needs_predictions: ClassVar[bool] = False

    @classmethod
    def fitting(
        cls, rows: PoolRows, tuning: Examples, task: Task, rounds: int
    ) -> Fitting["TunedBoosting"]:
        """The `tuning` rows stop each fit and choose among them. Only the best meets every row."""
        searched, unfitted = rows[-_SEARCH_ROWS:], cls(None, rows.blocks)
        if isinstance(task, Classification):
            known = np.unique(searched.label).astype(int)
            unfitted = replace(unfitted, known=known, classes=len(task.classes))
        else:  # a label that must not be negative keeps its zero
            centre = 0.0 if task.loss.lowest == 0 else float(np.median(rows.label))
            unfitted = replace(unfitted, centre=centre, scale=float(rows.label.std()) or 1)

        held = unfitted._rows(tuning.features, tuning.label, tuning.weight)
        count = 0 if unfitted.known is None else len(unfitted.known)
        search = _Search(held, list(rows.blocks.categories), task.loss, count, rounds, rows.seed)

        def fitted(some: PoolRows, fit: Fit) -> TunedBoosting:
            taught = unfitted._rows(some.features, some.label, some.shares)
            return replace(unfitted, model=fit(taught))

        def trial(fit: Fit) -> tuple[float, TunedBoosting | None]:
            model = fitted(searched, fit)
            loss = tuning.mean(task.loss(tuning.label, model.predict(tuning.features)))
            return float(loss), model if meets_every_row else None

        def best(trials: list[tuple[float, TunedBoosting | None]]) -> TunedBoosting:
            at = int(np.argmin([loss for loss, _ in trials]))
            return trials[at][1] or fitted(rows, fits[at])

        fits, meets_every_row = search.fits(), len(searched) == len(rows)
        return Fitting([partial(trial, fit) for fit in fits], best)

    def answer(self, features: np.ndarray, predictions: Any = None) -> Prediction:
        return Prediction(self.predict(features))

    def predict(self, features: np.ndarray) -> np.ndarray:
        table = self._table(features)
        if self.known is None:
            return np.asarray(ask(self.model, "predict", table) * self.scale + self.centre)
        given = ask(self.model, "predict_proba" if hasattr(self.model, "fit") else "predict", table)
        return with_doubt(over_all_classes(given, self.known, self.classes), _DOUBT)

    def _rows(self, features: np.ndarray, label: np.ndarray, weight: np.ndarray) -> Rows:
        if self.known is None:
            return Rows(
                self._table(features), (label - self.centre) / self.scale, weight / weight.mean()
            )
        met = np.isin(label, self.known)
        return Rows(
            self._table(features[met]),
            self.known.searchsorted(label[met]),
            weight[met] / weight.mean(),
        )

    def _table(self, features: np.ndarray) -> pd.DataFrame:
        """Empty numbers as NaN and categories as codes, which each library treats its own way."""
        table = pd.DataFrame(np.where(features == MISSING, np.nan, features))
        for position, levels in self.blocks.categories.items():
            table[position] = (table[position] * max(levels, 1) + 1).fillna(0).round().astype(int)
        return table


@dataclass(frozen=True)
class _Search:
    held: Rows
    categories: list[int]
    judge: Loss
    classes: int
    rounds: int
    seed: int

    def fits(self) -> list[Fit]:
        """The slowest first. For the median, the squared error often learns faster."""
        models: list[Any] = [self._catboost, *(partial(self._lightgbm, n) for n in (255, 31))]
        is_median = isinstance(self.judge, NumberLoss) and self.judge.quantile == 0.5
        losses = [self.judge, *([SquaredError()] if is_median else [])]
        return [partial(model, loss) for model in models for loss in losses]

    def _lightgbm(self, leaves: int, loss: Loss, train: Rows) -> Any:
        import lightgbm

        parameters = {
            **boosting.objective(self.judge, self.classes),
            **boosting.objective(loss, self.classes),
            **({} if self.classes else {"metric": self.judge.objectives[0]}),
            "num_leaves": leaves,
            "learning_rate": 0.05,
            "feature_fraction": 0.8,
            "num_threads": boosting.threads(),
            "seed": self.seed,
            **boosting.REPEATABLE,
        }
        table, target, weight = train
        rows = lightgbm.Dataset(table, target, weight=weight, categorical_feature=self.categories)
        watched = rows.create_valid(*self.held)
        stop = lightgbm.early_stopping(_PATIENCE, verbose=False)
        return lightgbm.train(parameters, rows, self.rounds, [watched], callbacks=[stop])

    def _catboost(self, loss: Loss, train: Rows) -> Any:
        from catboost import CatBoostClassifier, CatBoostRegressor, Pool

        kind = CatBoostClassifier if self.classes else CatBoostRegressor
        aims = {"loss_function": loss.catboost, "eval_metric": self.judge.catboost}
        rows, watched = (
            Pool(table, target, self.categories, weight=weight)
            for table, target, weight in (train, self.held)
        )
        return kind(
            iterations=self.rounds,
            depth=8 if self.classes <= 4 else 6,  # a leaf holds a value for every class
            learning_rate=0.08,
            one_hot_max_size=255,
            max_ctr_complexity=1,
            early_stopping_rounds=_PATIENCE,
            random_seed=self.seed,
            thread_count=boosting.threads(),
            allow_writing_files=False,
            **({} if self.classes else aims),
        ).fit(rows, eval_set=watched, verbose=False)
