"""The user's own algorithms: estimators to fit, fitted models, and columns of predictions."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from personas.errors import SettingsError
from personas.features import names
from personas.features.blocks import Blocks
from personas.features.dates import SECONDS_A_DAY
from personas.features.encoding import Encoding
from personas.features.schema import Column
from personas.pool.preparation import Preparation
from personas.pool.regressors import Regressor

_LAST_DAY = pd.Timedelta.max.days  # pandas has no date later than 2262


@dataclass(frozen=True)
class CustomRegressor:
    """It is fitted on imputed, scaled and one-hot features, and on the label as it is."""

    estimator: Any
    positions: list[int] | None = None

    def build(self, parameters: dict[str, Any], seed: int) -> Any:
        model = seeded(self.estimator, seed)
        return model.set_params(**parameters) if parameters else model

    def fit(self, model: Any, features: np.ndarray, label: np.ndarray, blocks: Blocks) -> Regressor:
        own = self.positions or list(range(blocks.width))
        levels = {at: blocks.categories.get(position, 0) for at, position in enumerate(own)}
        preparation, prepared = Preparation.fit(features[:, own], label, levels, is_tree=False)
        model.fit(prepared, label)
        return Regressor(preparation, model, positions=self.positions)


@dataclass(frozen=True)
class FittedModel:
    """A fitted model on the user's own columns. Without a model, the one column is the answer."""

    columns: tuple[Column, ...]
    model: Any = None

    def predict(self, raw: pd.DataFrame) -> np.ndarray:
        frame = pd.DataFrame({column.name: _typed(column, raw) for column in self.columns})
        if self.model is None:
            return np.asarray(frame.iloc[:, 0], float)
        try:
            return self._ask(frame)
        except ValueError:  # many models refuse a whole batch over one empty cell
            complete = ~(frame.isna() | frame.isin([np.inf, -np.inf])).any(axis=1).to_numpy()
            if complete.all():
                raise
            predicted = np.full(len(frame), np.nan)
            predicted[complete] = self._ask(frame[complete]) if complete.any() else []
            return predicted

    def _ask(self, frame: pd.DataFrame) -> np.ndarray:
        learnt_from_arrays = hasattr(self.model, "n_features_in_") and not columns_of(self.model)
        return np.ravel(self.model.predict(frame.to_numpy() if learnt_from_arrays else frame))


def _typed(column: Column, raw: pd.DataFrame) -> pd.Series:
    values = raw[column.slot]
    if column.kind == "date":
        days = values.astype(float).clip(-_LAST_DAY, _LAST_DAY)
        return pd.to_datetime((days * SECONDS_A_DAY).round(), unit="s")
    return values.where(values.notna(), np.nan)  # as pandas reads an empty cell


def seeded(estimator: Any, seed: int) -> Any:
    """An unfitted copy. A seed that the user left open is the run's."""
    model = clone(estimator, safe=False)
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    unset = [
        key for key, value in parameters.items() if key.endswith("random_state") and value is None
    ]
    return model.set_params(**dict.fromkeys(unset, seed)) if unset else model


def instantiate(name: str, path: str, parameters: dict[str, Any]) -> Any:
    try:
        estimator = pkgutil.resolve_name(path)(**parameters)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise SettingsError(
            f"pool.regressors.{name}: cannot make {path} ({error}); "
            "it must be importable on the driver and the executors"
        ) from error
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise SettingsError(f"pool.regressors.{name}: {path} needs fit and predict methods")
    return estimator


def is_fitted(model: Any) -> bool:
    if not (hasattr(model, "fit") and hasattr(model, "get_params")):
        return True
    if hasattr(model, "is_fitted"):  # CatBoost
        return bool(model.is_fitted())
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def columns_of(model: Any) -> list[str]:
    """The columns that a fitted model remembers, in scikit-learn's way or CatBoost's."""
    known = getattr(model, "feature_names_in_", getattr(model, "feature_names_", None))
    return [] if known is None else list(map(str, known))


def positions_of(name: str, columns: Sequence[str], encoding: Encoding) -> list[int]:
    """The features that stem from these columns."""
    sources = [feature.column.name for feature in encoding.features]
    wanted = {names.find(column, list(dict.fromkeys(sources))): column for column in columns}
    if None in wanted:
        raise SettingsError(
            f"pool.regressors.{name}.columns names {wanted[None]!r}, which is not among the "
            "features; personas inspect shows them"
        )
    return [position for position, source in enumerate(sources) if source in wanted]
