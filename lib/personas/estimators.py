"""Selection in memory, in scikit-learn's manner. Neither class needs Spark or Java."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from personas.config import Settings
from personas.errors import InputError, SettingsError
from personas.features import cells
from personas.features.column_kinds import infer_schema
from personas.features.encoding import Encoding
from personas.features.from_pandas import to_arrow
from personas.features.inputs import InputRecord
from personas.features.schema import plain
from personas.features.spellings import Hints
from personas.pool import custom
from personas.selection.methods.informed import Informed
from personas.selection.methods.route import RouteByRegret
from personas.selection.training_data import InMemory
from personas.store import archive, format2
from personas.tasks.examples import FOLDS, Examples, Validation, with_stand_ins
from personas.tasks.task import PerformanceTable, Regression

_FEWEST_COST_ROWS = 8
_FEWEST_LABELLED_ROWS = 250
_VALIDATION_SHARE = 0.2
_POOL_FOLDS = 5
_FITTED = {"inputs_", "selector_"}


class _Estimator(BaseEstimator):
    """A pickle holds the fitted parts as a model folder does, so that it outlives this code."""

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {name: archive.dumps(state[name]) for name in _FITTED if name in state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name in _FITTED & state.keys():
            is_archived = isinstance(state[name], bytes)
            state[name] = (archive.loads if is_archived else format2.upgraded)(state[name])
        super().__setstate__(state)


class PersonaSelector(_Estimator):
    """Learn which algorithm to use for a row, from a table of what each one cost.

    `costs` has one column an algorithm, and the index of `features`. With `maximise` they are
    scores. A missing or infinite value is a failed run. With under eight rows, or no feature
    that varies, every row gets the algorithm that is best on average.
    """

    def __init__(self, maximise: bool = False, random_state: Any = 0) -> None:
        self.maximise = maximise
        self.random_state = random_state

    def fit(self, features: pd.DataFrame, costs: pd.DataFrame) -> Self:
        features, costs = _frame(features, "features"), _frame(costs, "costs")
        costs = _aligned(costs, features.index, "costs")
        if costs.shape[1] < 2 or not costs.columns.is_unique:
            raise InputError("costs needs two or more columns, one an algorithm, each named once")
        try:
            values = costs.astype(float).to_numpy() * (-1 if self.maximise else 1)
        except (TypeError, ValueError) as error:
            raise InputError(f"costs must be numbers: {error}") from error
        values[~np.isfinite(values)] = np.nan
        if not (ran := ~np.isnan(values).all(axis=1)).any():
            raise InputError("costs holds no finite number")

        task, best = PerformanceTable(), np.nanmin(values[ran], axis=1)
        regrets = task.errors(values[ran], best)
        self.algorithms_ = costs.columns.to_numpy()
        self.standing_ = regrets.mean(axis=0).argsort(kind="stable")
        self.inputs_ = _learn_inputs(features[ran])
        self.selector_ = None
        if len(regrets) >= _FEWEST_COST_ROWS and self.inputs_.encoding.features:
            encoded, zeros = self.inputs_.read(features[ran])[0], np.zeros(len(regrets), int)
            training = {"min_steps": 200, "epochs": 1.5, "batch_pairs": 64, "layers": [64, 16]}
            settings = _settings(self.random_state, train=training, select={"k": 32})
            data = InMemory(
                Examples(encoded, regrets, zeros, zeros, regrets, zeros),
                None,
                settings,
                task.formula,
            )
            self.selector_ = RouteByRegret(task, settings).fit(data)
        return self

    def rank(self, features: pd.DataFrame) -> pd.DataFrame:
        """Each row's algorithms, best first, in columns 1, 2 and so on."""
        check_is_fitted(self)
        features = _frame(features, "features")
        ranking = np.tile(self.standing_, (len(features), 1))
        if self.selector_ and len(features):
            ranking = self.selector_.decide(self.inputs_.read(features)[0], None).ranking
        places = range(1, len(self.algorithms_) + 1)
        return pd.DataFrame(self.algorithms_[ranking], features.index, places)

    def predict(self, features: pd.DataFrame) -> pd.Series:
        """The name of each row's algorithm."""
        return self.rank(features)[1].rename("algorithm")


class PersonaRegressor(RegressorMixin, _Estimator):
    """Predict each row with the regressor that the `informed` method picks for it.

    `regressors` names unfitted estimators, which see `X` as it is. By default they are ridge,
    extra trees and gradient boosting, on encoded columns. The selector learns from their
    out-of-fold predictions. With under 250 rows, every row gets the best single one.
    With `blend`, `predict` returns the blend and not the pick's prediction.
    """

    def __init__(
        self,
        regressors: Mapping[str, Any] | Sequence[tuple[str, Any]] | None = None,
        blend: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.regressors = regressors
        self.blend = blend
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also `regressors__NAME` and `regressors__NAME__PARAMETER`."""
        parameters = dict(super().get_params(deep=False))
        for name, estimator in (self._named if deep else {}).items():
            nested = estimator.get_params() if hasattr(estimator, "get_params") else {}
            parameters[f"regressors__{name}"] = estimator
            parameters |= {f"regressors__{name}__{key}": value for key, value in nested.items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        nested = {key: value for key, value in parameters.items() if key.startswith("regressors__")}
        super().set_params(**{key: parameters[key] for key in parameters.keys() - nested})
        for key in sorted(nested):  # a regressor comes before its parameters
            name, _, parameter = key.removeprefix("regressors__").partition("__")
            if name not in (pool := self._named):
                raise SettingsError(f"{key} names none of `regressors`, which are {list(pool)}")
            if parameter:
                pool[name].set_params(**{parameter: nested[key]})
            else:
                self.regressors = pool | {name: nested[key]}
        return self

    @property
    def _named(self) -> dict[str, Any]:
        try:
            return dict(self.regressors or {})
        except (TypeError, ValueError):  # scikit-learn leaves it to `fit` to refuse an argument
            return {}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.regressors is None
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame):
            y = _aligned(y, X.index, "y")
        X = self._checked(X, reset=True)
        label = _label(y, len(X))
        task, settings = Regression(), _settings(self.random_state)
        self.inputs_ = _learn_inputs(pd.DataFrame(X))
        features = self._encoded(X)
        predictions = self._fit_pool(
            features if self.regressors is None else X, label, settings.seed
        )

        order = np.random.default_rng(settings.seed).permutation(len(label))
        errors, folds = task.errors(predictions, label), np.arange(len(label)) % FOLDS
        self.standing_ = errors.mean(axis=0).argsort(kind="stable")
        self.selector_ = None
        can_learn = self.inputs_.encoding.features and len(self.regressors_) > 1
        if can_learn and len(label) >= _FEWEST_LABELLED_ROWS:
            rows = Examples(features, with_stand_ins(predictions), label, folds, errors, order)[
                order
            ]
            held = np.arange(int(_VALIDATION_SHARE * len(rows)))
            validation = Validation(rows[held], held % 2 == 1)
            data = InMemory(rows[len(held) :], validation, settings, task.formula)
            self.selector_ = Informed(task, settings).fit(data)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.select(X)["blend" if self.blend else "prediction"])

    def select(self, X: Any) -> pd.DataFrame:
        """`algorithm`, `prediction`, `blend`, and the 90% interval `lower` to `upper`."""
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        features, rows = self._encoded(X), np.arange(len(X))
        seen = features if self.regressors is None else X
        predictions = np.column_stack([each.predict(seen) for each in self.regressors_.values()])
        decided = self.selector_.decide(features, predictions) if self.selector_ else None
        ranking = decided.ranking if decided else np.tile(self.standing_, (len(X), 1))
        answers = np.isfinite(np.take_along_axis(predictions, ranking, axis=1))
        choice = ranking[rows, answers.argmax(axis=1)]
        columns = {
            "algorithm": np.array(list(self.regressors_), object)[choice],
            "prediction": predictions[rows, choice],
            "blend": decided.blend if decided else predictions[rows, choice],
            **{end: getattr(decided, end, np.nan) for end in ("lower", "upper")},
        }
        return pd.DataFrame(columns, getattr(X, "index", None))

    def _checked(self, X: Any, reset: bool) -> Any:
        if not isinstance(X, pd.DataFrame):
            finite = "allow-nan" if self.regressors is None else True
            return validate_data(self, X, reset=reset, ensure_all_finite=finite, dtype=np.float64)
        if not reset and hasattr(self, "feature_names_in_"):
            if missing := [name for name in self.feature_names_in_ if name not in X.columns]:
                raise InputError(f"X lacks the columns {missing}, which it had in fit")
            X = X[self.feature_names_in_]
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _encoded(self, X: Any) -> np.ndarray:
        if not self.inputs_.encoding.features:
            return np.zeros((len(X), 1), np.float32)
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=self._names)
        return self.inputs_.read(frame)[0]

    @property
    def _names(self) -> Any:
        return getattr(self, "feature_names_in_", None)

    def _fit_pool(self, X: Any, label: np.ndarray, seed: int) -> np.ndarray:
        """Returns the out-of-fold predictions."""
        pool = _usual_pool() if self.regressors is None else dict(self.regressors)
        if len(pool) < 2:
            raise InputError("regressors needs two or more estimators, each named once")
        folds = KFold(min(_POOL_FOLDS, len(label)), shuffle=True, random_state=seed)
        self.regressors_, predictions, failures = {}, [], {}
        for name, estimator in pool.items():
            model = custom.seeded(estimator, seed)
            try:
                held_out = cross_val_predict(model, X, label, cv=folds)
                self.regressors_[name] = model.fit(X, label)
                predictions.append(held_out)
            except Exception as error:  # one bad regressor must not sink the others
                failures[name] = error
        if not predictions:
            raise next(iter(failures.values()))
        for name, failure in failures.items():
            warnings.warn(f"{name} is left out, because it failed: {failure}", stacklevel=3)
        return np.column_stack(predictions)


def _usual_pool() -> dict[str, Any]:
    return {
        "ridge": make_pipeline(StandardScaler(), RidgeCV()),
        "extra_trees": ExtraTreesRegressor(40, min_samples_leaf=2),
        "gradient_boosting": HistGradientBoostingRegressor(),
    }


def _settings(random_state: Any, **sections: Any) -> Settings:
    seed = int(check_random_state(random_state).randint(2**30))
    # On tables that fit in memory, a GPU would cost more to start than it saves.
    return Settings(seed=seed, device="cpu", **sections)


def _frame(table: Any, name: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{name} must be a pandas DataFrame, so that rows and columns have labels")
    return table


def _aligned(table: Any, index: pd.Index, name: str) -> Any:
    if table.index.equals(index):
        return table
    if not (table.index.is_unique and index.is_unique):
        raise InputError(f"{name} has another index than the features, and labels repeat in them")
    if len(odd := index.symmetric_difference(table.index, sort=False)):
        raise InputError(
            f"{name} and the features must have the same row labels, and {len(odd):,} are in "
            f"only one, such as {odd[0]!r}"
        )
    return table.reindex(index)


def _label(y: Any, rows: int) -> np.ndarray:
    try:
        _, label = check_X_y(np.zeros((rows, 1)), y, ensure_min_samples=2)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must hold a number for each row: {error}") from error
    given = plain(to_arrow(pd.DataFrame({"y": label}), {"y": "y"})["y"])
    if not (cells.is_text(given) or cells.is_numeric(given.type)):
        raise InputError(f"y must hold numbers, and holds values of type {given.type}")
    numbers = cells.to_numbers(given).to_numpy(zero_copy_only=False)
    if not np.isfinite(numbers).all():
        example = given.filter(~np.isfinite(numbers))[0].as_py()
        raise InputError(f"y must hold numbers, and holds {example!r}; classes are not supported")
    return np.array(numbers)


def _learn_inputs(features: pd.DataFrame) -> InputRecord:
    table = to_arrow(features, {name: name for name in map(str, features.columns)})
    schema, unusable = infer_schema(table, Hints())
    for name, reason in unusable.items():
        warnings.warn(f"column {name!r} is left out, because it is {reason}", stacklevel=3)
    # The caller chose these columns, so none is taken for an id.
    columns = tuple(column.model_copy(update={"declared": True}) for column in schema.columns)
    schema = schema.model_copy(update={"columns": columns})
    return InputRecord(
        table=schema, encoding=Encoding.fit(schema.parse(table), list(columns), len(table))
    )
