"""Complete a model of format 3, and read the parts of it that are stored otherwise now."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from personas.features.blocks import Blocks
from personas.features.ranges import MISSING
from personas.model.selector import Selector
from personas.pool.classic import Linear, WeightedMedian
from personas.pool.forest import Forest
from personas.pool.preparation import Preparation, Scaling
from personas.pool.published import as_forest
from personas.pool.teaching import ask
from personas.tasks.answers import Prediction
from personas.tasks.probabilities import over_all_classes, with_doubt

_DOUBT = 1e-5  # left for a class that it has not met
_THRIFTY_ROWS = 200


def selector(stored: Selector) -> Selector:
    """Add the range of the labels, and keep a small batch's picks if they met their budget."""
    budgeting = stored.budgeting and replace(stored.budgeting, thrifty_rows=_THRIFTY_ROWS)
    return replace(stored, novelty=stored.with_label_range().novelty, budgeting=budgeting)


def preparation(
    level_means: dict[int, np.ndarray],
    scaler: Any = None,
    one_hot: Any = None,
    discrete: tuple[int, ...] = (),
) -> Preparation:
    """Take the numbers out of its pickled transformers."""
    if scaler is None:
        return Preparation(level_means)
    (_, imputer), (_, standardiser), _ = scaler.steps
    return Preparation(level_means, Scaling.of(imputer, standardiser, one_hot, list(discrete)))


@dataclass(frozen=True)
class TunedBoosting:
    """Hold format 3's baseline `tuned_boosting`, which a model may serve."""

    model: Any
    blocks: Blocks
    centre: float = 0
    scale: float = 1
    known: np.ndarray | None = None  # the classes that it has met
    classes: int = 0

    needs_predictions: ClassVar[bool] = False

    def answer(self, features: np.ndarray, predictions: Any = None) -> Prediction:
        table = pd.DataFrame(np.where(features == MISSING, np.nan, features))
        for position, levels in self.blocks.categories.items():
            table[position] = (table[position] * max(levels, 1) + 1).fillna(0).round().astype(int)
        if self.known is None:
            return Prediction(ask(self.model, "predict", table) * self.scale + self.centre)
        given = ask(self.model, "predict_proba" if hasattr(self.model, "fit") else "predict", table)
        return Prediction(with_doubt(over_all_classes(given, self.known, self.classes), _DOUBT))


def as_arrays(estimator: Any) -> Any:
    """Convert a built-in member that was pickled with its leaves, or with a flag for each row."""
    convert: dict[str, Callable[[Any], Any]] = {
        "RandomForestRegressor": Forest.of,
        "RandomForestClassifier": Forest.of,
        "ExtraTreesClassifier": Forest.of,
        "GradientBoostingRegressor": as_forest,
        "AdaBoostRegressor": WeightedMedian.of,
        "RANSACRegressor": lambda fitted: Linear.of(fitted.estimator_),
    }
    return convert.get(type(estimator).__name__, lambda same: same)(estimator)
