"""What a competent user would do instead: tune LightGBM and CatBoost, and keep the best model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from personas.features.blocks import Blocks
from personas.features.encoding import MISSING
from personas.pool import boosting
from personas.tasks.examples import Examples
from personas.tasks.losses import Loss

_PATIENCE = 100
_LEAVES = (31, 255)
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
        """The `tuning` rows stop each fit, and choose among them."""
        centre, scale = float(np.median(label)), float(label.std()) or 1
        train = _table(features, blocks), (label - centre) / scale
        held = _table(tuning.features, blocks), (tuning.label - centre) / scale
        models = _candidates(train, held, list(blocks.categories), loss, rounds, seed)
        return cls(
            min(models, key=lambda model: loss(held[1], model.predict(held[0])).mean()),
            blocks,
            centre,
            scale,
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


def _candidates(
    train: Any, held: Any, categories: list[int], loss: Loss, rounds: int, seed: int
) -> Iterator[Any]:
    import lightgbm
    from catboost import CatBoostRegressor

    # The squared error often learns faster, even where another loss is the judge.
    for objective in dict.fromkeys([loss.objective, "l2"]):
        for leaves in _LEAVES:
            rows = lightgbm.Dataset(train[0], train[1], categorical_feature=categories)
            parameters = {"objective": objective, "metric": loss.objective, "num_leaves": leaves}
            usual = {
                "learning_rate": 0.05,
                "feature_fraction": 0.8,
                "num_threads": boosting.threads(),
                "seed": seed,
            }
            yield lightgbm.train(
                parameters | usual | boosting.REPEATABLE,
                rows,
                rounds,
                valid_sets=[rows.create_valid(*held)],
                callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
            )
        yield CatBoostRegressor(
            iterations=rounds,
            depth=8,
            learning_rate=0.08,
            loss_function=_CATBOOST_NAMES[objective],
            eval_metric=_CATBOOST_NAMES[loss.objective],
            one_hot_max_size=255,
            max_ctr_complexity=1,
            early_stopping_rounds=_PATIENCE,
            random_seed=seed,
            thread_count=boosting.threads(),
            allow_writing_files=False,
        ).fit(*train, cat_features=categories, eval_set=held, verbose=False)
