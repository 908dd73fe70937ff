"""Take in the user's algorithms: estimators to fit, fitted models and columns of predictions."""

import pkgutil
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from personas.config import OwnRegressor
from personas.errors import SettingsError
from personas.features.classes import positions_among
from personas.features.decoding import Decoder
from personas.ingest import names
from personas.ingest.cells import SECONDS_A_DAY
from personas.ingest.schema import Column
from personas.pool.fitted import Classifier, Regressor, doubt_after
from personas.pool.labelled import PoolRows
from personas.pool.named_columns import NamedColumns
from personas.pool.own_categories import with_its_categories
from personas.pool.preparation import Preparation
from personas.pool.problem import Learnt
from personas.pool.teaching import (
    as_typed,
    ask,
    class_positions,
    classes_for,
    teach,
    with_class_weights_for,
)
from personas.tasks.probabilities import over_all_classes, with_doubt
from personas.tasks.task import Classification, Task

_LAST_DAY = pd.Timedelta.max.days  # pandas has no date later than 2262


@dataclass(frozen=True)
class CustomEstimator:
    """Fit an estimator of the user's.

    It is fitted on the label as it is, and on `named` columns or else on scaled features.
    """

    estimator: Any
    positions: list[int] | None = None
    named: NamedColumns | None = None

    length_parameter: ClassVar[None] = None

    def check(self, parameters: dict[str, Any]) -> None:
        self._built(parameters, seed=0)

    def fit(
        self, parameters: dict[str, Any], rows: PoolRows, task: Task, held: PoolRows | None = None
    ) -> Learnt:
        model = self._built(parameters, rows.seed)
        if isinstance(task, Classification):
            return Learnt(self._classifier(model, rows, task))
        preparation, prepared = self._prepared(rows, rows.label)
        teach(model, prepared, rows.label, rows.relative_weight)
        return Learnt(Regressor(preparation, model, positions=self.positions))

    def _prepared(self, rows: PoolRows, label: np.ndarray) -> tuple[Any, Any]:
        if self.named:
            return self.named, self.named.transform(rows.features)
        own = rows.only(self.positions)
        return Preparation.fit(own.features, label, own.blocks.categories, scales=True, clips=False)

    def _built(self, parameters: dict[str, Any], seed: int) -> Any:
        model = seeded(self.estimator, seed)
        return model.set_params(**parameters) if parameters else model

    def _classifier(self, model: Any, rows: PoolRows, task: Classification) -> Classifier:
        """Teach it the classes by their names, since its parameters may name one."""
        if hasattr(model, "__sklearn_tags__") and is_regressor(model):
            raise ValueError("it is a regressor, and the label has classes")
        known, label = np.unique(rows.label.astype(int), return_inverse=True)
        # With more classes, a category's mean label would be a mean of their positions.
        preparation, prepared = self._prepared(rows, label * (len(known) == 2))
        model = with_class_weights_for(model, task.classes) if len(known) > 1 else DummyClassifier()
        called = classes_for(model, as_typed(task.classes)[known])
        teach(model, prepared, called[label], rows.relative_weight)
        taught = np.asarray(getattr(model, "classes_", np.sort(called))).tolist()
        known, doubt = known[class_positions(taught, called)], doubt_after(len(rows))
        stored = getattr(model, "booster_", model)  # LightGBM's has a format of its own
        return Classifier(
            preparation, stored, known, len(task.classes), doubt, self.positions, tuple(taught)
        )


@dataclass(frozen=True)
class FittedModel:
    """Hold a fitted model on the user's own columns.

    Without a model, the columns are the answer.
    """

    columns: tuple[Column, ...]
    model: Any = None
    classes: tuple[str, ...] = ()
    of_class: tuple[int, ...] = ()  # whose probability each column is; -1 if it names a class
    exposure: str | None = None  # the slot of the amount over which it predicts a total

    def predict(self, raw: pd.DataFrame) -> np.ndarray:
        if self.exposure is None:
            return self._answers(raw)
        return np.asarray(self._answers(raw) / raw[self.exposure].astype(float))

    def _answers(self, raw: pd.DataFrame) -> np.ndarray:
        frame = pd.DataFrame({column.name: _typed(column, raw) for column in self.columns})
        if self.model is None:
            return self._read(frame) if self.classes else np.asarray(frame.iloc[:, 0], float)
        try:
            return self._ask(frame)
        except ValueError:  # many models refuse a whole batch over one empty cell
            complete = ~(frame.isna() | frame.isin([np.inf, -np.inf])).any(axis=1).to_numpy()
            if complete.all():
                raise
            predicted = np.full(
                (len(frame), *([len(self.classes)] if self.classes else [])), np.nan
            )
            if complete.any():
                predicted[complete] = self._ask(frame[complete])
            return predicted

    def _read(self, frame: pd.DataFrame) -> np.ndarray:
        if self.of_class == (-1,):
            return self._named(frame.iloc[:, 0])
        given = frame.to_numpy(float)
        given = np.where((given >= 0) & (given <= 1), given, np.nan)
        positions = np.array(self.of_class)
        if len(positions) == 1:  # the other class has the rest
            given, positions = given[:, 0], np.r_[1 - positions, positions]
        return over_all_classes(given, positions, len(self.classes))

    def _ask(self, frame: pd.DataFrame) -> np.ndarray:
        learnt_from_arrays = hasattr(self.model, "n_features_in_") and not columns_of(self.model)
        inputs = frame.to_numpy() if learnt_from_arrays else with_its_categories(self.model, frame)
        if not (self.classes and hasattr(self.model, "predict_proba")):
            predicted = ask(self.model, "predict", inputs).reshape(len(frame))
            return self._named(predicted) if self.classes else predicted
        known = positions_among(getattr(self.model, "classes_", self.classes), self.classes)
        return over_all_classes(ask(self.model, "predict_proba", inputs), known, len(self.classes))

    def _named(self, predicted: Any) -> np.ndarray:
        """Return probabilities from answers that are only a class."""
        count, positions = len(self.classes), positions_among(predicted, self.classes)
        certain = np.vstack([np.eye(count), np.full(count, np.nan)])[positions]
        return with_doubt(certain)


def _typed(column: Column, raw: pd.DataFrame) -> pd.Series:
    values = raw[column.slot]
    if column.kind == "date":
        days = values.astype(float).clip(-_LAST_DAY, _LAST_DAY)
        return pd.to_datetime((days * SECONDS_A_DAY).round(), unit="s")
    return values.where(values.notna(), np.nan)  # as pandas reads an empty cell


def seeded(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy. A seed that the user left open is the run's."""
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
    """Return the columns that a fitted model remembers, in any library's way."""
    known = getattr(model, "feature_names_in_", getattr(model, "feature_names_", None))
    if known is None and hasattr(model, "feature_name"):  # LightGBM's booster
        known = model.feature_name()
    return [] if known is None else list(map(str, known))


def custom_estimator(
    name: str, estimator: Any, asked: OwnRegressor, decoder: Decoder
) -> CustomEstimator:
    """Give an unfitted estimator the features that stem from the columns that it asks for."""
    features = decoder.encoding.features
    sources, positions = [feature.column.name for feature in features], []
    for column in asked.columns or dict.fromkeys(sources):
        if not (found := names.find(column, list(dict.fromkeys(sources)))):
            raise SettingsError(
                f"pool.regressors.{name}.columns names {column!r}, which is not among the "
                "features; personas inspect shows them"
            )
        positions += [at for at, source in enumerate(sources) if source == found]
    if not asked.as_given:
        return CustomEstimator(estimator, sorted(set(positions)) if asked.columns else None)
    if texts := [sources[at] for at in positions if features[at].part == "text"]:
        raise SettingsError(f"pool.regressors.{name}.as_given cannot pass on the text {texts[0]!r}")
    plain = [at for at in positions if features[at].part == "value"]
    return CustomEstimator(estimator, named=NamedColumns(decoder, plain))
