"""What a competent user would do instead: tune LightGBM and CatBoost, and keep the best model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from personas.features.blocks import Blocks
from personas.features.encoding import MISSING
from personas.pool import boosting
from personas.tasks.examples import Examples
from personas.tasks.losses import Loss

Rows = tuple[pd.DataFrame, np.ndarray]

_PATIENCE = 100
_SEARCH_ROWS = 40_000
_CATBOOST_NAMES = {"l1": "MAE", "l2": "RMSE"}


@dataclass(frozen=True)
class TunedBoosting:
    model: Any
    blocks: Blocks
    centre: float
    scale: float

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        label: np.ndarray,
        tuning: Examples,
        blocks: Blocks,
        loss: Loss,
        rounds: int,
        seed: int,
    ) -> "TunedBoosting":
        """The `tuning` rows stop each fit and choose among them. Only the best meets every row."""
        centre, scale = float(np.median(label)), float(label.std()) or 1
        table, target = _table(features, blocks), (label - centre) / scale
        held = _table(tuning.features, blocks), (tuning.label - centre) / scale
        fits = _Search(held, list(blocks.categories), loss.objective, rounds, seed).fits()
        tried = ((fit, fit((table[-_SEARCH_ROWS:], target[-_SEARCH_ROWS:]))) for fit in fits)
        fit, model = min(tried, key=lambda pair: loss(held[1], pair[1].predict(held[0])).mean())
        return cls(
            fit((table, target)) if len(target) > _SEARCH_ROWS else model, blocks, centre, scale
        )

    def predict(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(
            self.model.predict(_table(features, self.blocks)) * self.scale + self.centre
        )


def _table(features: np.ndarray, blocks: Blocks) -> pd.DataFrame:
    """Empty numbers as NaN and categories as codes, for each library to treat in its own way."""
    table = pd.DataFrame(np.where(features == MISSING, np.nan, features))
    for position, levels in blocks.categories.items():
        table[position] = (table[position] * max(levels, 1) + 1).fillna(0).round().astype(int)
    return table


@dataclass(frozen=True)
class _Search:
    held: Rows
    categories: list[int]
    metric: str
    rounds: int
    seed: int

    def fits(self) -> list[Callable[[Rows], Any]]:
        """The squared error often learns faster, even where another loss is the judge."""
        models: list[Any] = [
            partial(self._lightgbm, 31),
            partial(self._lightgbm, 255),
            self._catboost,
        ]
        objectives = dict.fromkeys([self.metric, "l2"])
        return [partial(model, objective) for objective in objectives for model in models]

    def _lightgbm(self, leaves: int, objective: str, train: Rows) -> Any:
        import lightgbm

        parameters = {
            "objective": objective,
            "metric": self.metric,
            "num_leaves": leaves,
            "learning_rate": 0.05,
            "feature_fraction": 0.8,
            "num_threads": boosting.threads(),
            "seed": self.seed,
            **boosting.REPEATABLE,
        }
        rows = lightgbm.Dataset(train[0], train[1], categorical_feature=self.categories)
        watched, stop = (
            rows.create_valid(*self.held),
            lightgbm.early_stopping(_PATIENCE, verbose=False),
        )
        return lightgbm.train(parameters, rows, self.rounds, [watched], callbacks=[stop])

    def _catboost(self, objective: str, train: Rows) -> Any:
        from catboost import CatBoostRegressor

        return CatBoostRegressor(
            iterations=self.rounds,
            depth=8,
            learning_rate=0.08,
            loss_function=_CATBOOST_NAMES[objective],
            eval_metric=_CATBOOST_NAMES[self.metric],
            one_hot_max_size=255,
            max_ctr_complexity=1,
            early_stopping_rounds=_PATIENCE,
            random_seed=self.seed,
            thread_count=boosting.threads(),
            allow_writing_files=False,
        ).fit(*train, cat_features=self.categories, eval_set=self.held, verbose=False)
