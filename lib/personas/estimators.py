"""Select in memory, in scikit-learn's manner. No class here needs Spark or Java."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from personas.config import Settings
from personas.embedding.training_data import InMemory
from personas.errors import InputError, SettingsError
from personas.features.frame_columns import FrameColumns
from personas.ingest import cells
from personas.ingest.from_pandas import to_arrow
from personas.ingest.schema import plain
from personas.methods import method_for
from personas.methods.fitting import fit
from personas.methods.route import RouteByErrors
from personas.model.predictor import Predictor, estimates
from personas.pool import in_memory
from personas.pool.algorithms import Pool
from personas.routing.schedules import Schedules
from personas.store import archive
from personas.store.legacy import estimators as legacy
from personas.tasks.examples import FOLDS, Validation
from personas.tasks.losses import Correction
from personas.tasks.task import Classification, PerformanceTable, Task

_FEWEST_COST_ROWS = 8
_FEWEST_LABELLED_ROWS = 250
_VALIDATION_SHARE = 0.2
_FITTED = {"inputs_", "selector_"}


class _Estimator(BaseEstimator):
    """A pickle holds the fitted parts as a model folder does, so that it outlives this code."""

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {name: archive.dumps(state[name]) for name in _FITTED if name in state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fitted = {name: legacy.fitted_part(state[name]) for name in _FITTED if name in state}
        super().__setstate__(legacy.state(state) | fitted)


class PersonaSelector(_Estimator):
    """Learn which algorithm to use for a row, from a table of what each one cost.

    `costs` has one column an algorithm, and the index of `features`. With `maximise` they are
    scores. A missing or infinite value is a failed run. With under eight rows, or no feature
    that varies, every row gets the algorithm that is best on average.

    With a `cutoff` the costs are runtimes. One that reaches it is a timeout, and costs ten cutoffs.
    """

    def __init__(
        self, maximise: bool = False, random_state: Any = 0, cutoff: float | None = None
    ) -> None:
        self.maximise = maximise
        self.random_state = random_state
        self.cutoff = cutoff

    def fit(self, features: pd.DataFrame, costs: pd.DataFrame, sample_weight: Any = None) -> Self:
        if self.cutoff is not None and (self.maximise or not 0 < self.cutoff < np.inf):
            raise SettingsError("cutoff must be above 0, and cannot go with maximise")
        features, costs = _frame(features, "features"), _frame(costs, "costs")
        costs = _aligned(costs, features.index, "costs")
        if costs.shape[1] < 2 or not costs.columns.is_unique:
            raise InputError("costs needs two or more columns, one an algorithm, each named once")
        try:
            values = costs.astype(float).to_numpy() * (-1 if self.maximise else 1)
        except (TypeError, ValueError) as error:
            raise InputError(f"costs must be numbers: {error}") from error
        values[~np.isfinite(values)] = np.nan
        weight = _weights(sample_weight, features)
        if not (ran := ~np.isnan(values).all(axis=1) & (weight > 0)).any():
            raise InputError("costs holds no finite number")

        task, best = PerformanceTable(cutoff=self.cutoff), np.nanmin(values[ran], axis=1)
        regrets = task.errors(values[ran], best)
        self.algorithms_ = costs.columns.to_numpy()
        self.overall_ranking_ = (weight[ran] @ regrets).argsort(kind="stable")
        self.inputs_ = FrameColumns.of(features[ran]).learnt()
        self.selector_ = None
        if len(regrets) >= _FEWEST_COST_ROWS and self.inputs_.encoding.features:
            encoded, zeros = self.inputs_.read(features[ran])[0], np.zeros(len(regrets), int)
            text = [each.column.name for each in self.inputs_.encoding.texts]
            training = {"min_steps": 200, "epochs": 1.5, "batch_pairs": 64, "layers": [64, 16]}
            settings = _settings(
                self.random_state,
                train=training,
                select={"k": 128 if text else 32},
                data={"text": text, "costs": ["*"], "cutoff": self.cutoff},
            )
            rows = task.examples(
                encoded,
                values[ran],
                best,
                errors=regrets,
                fold=zeros,
                block=zeros,
                weight=weight[ran],
            )
            self.selector_ = fit(
                RouteByErrors(task, settings), InMemory(rows, None, settings, task.formula)
            )
        return self

    def rank(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return each row's algorithms, best first, in columns 1, 2 and so on."""
        check_is_fitted(self)
        features = _frame(features, "features")
        ranking = np.tile(self.overall_ranking_, (len(features), 1))
        if self.selector_ and len(features):
            ranking = self.selector_.decide(self.inputs_.read(features)[0], None).ranking
        places = range(1, len(self.algorithms_) + 1)
        return pd.DataFrame(self.algorithms_[ranking], features.index, places)

    def predict(self, features: pd.DataFrame) -> pd.Series:
        """Return the name of each row's algorithm."""
        return self.rank(features)[1].rename("algorithm")

    def schedule(self, features: pd.DataFrame) -> pd.Series:
        """Return each row's turns within the cutoff, each an `algorithm` and its `seconds`."""
        if not self.cutoff:
            raise SettingsError("a schedule needs the cutoff; give it to PersonaSelector")
        check_is_fitted(self)
        shape = (len(_frame(features, "features")), 1)
        found = Schedules(
            np.full(shape, self.overall_ranking_[0]), np.full(shape, float(self.cutoff))
        )
        if self.selector_ and len(features):
            found = self.selector_.schedules(self.inputs_.read(features)[0])
        return pd.Series(found.named(self.algorithms_), features.index, object, "schedule")


class _Informed(_Estimator):
    """Apply the `informed` method to a pool of estimators, which it learns from out of fold."""

    _pool_name: str  # of the argument that holds them
    random_state: Any
    # By name: what a classifier calls the classes, or a regressor's shift and floor.
    member_classes_: dict[str, tuple[Any, ...]]
    corrections_: dict[str, tuple[float, float | None]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. `deep` adds the pool's, as in `regressors__NAME__PARAMETER`."""
        parameters = dict(super().get_params(deep=False))
        for name, estimator in (self._named if deep else {}).items():
            nested = estimator.get_params() if hasattr(estimator, "get_params") else {}
            parameters[own := f"{self._pool_name}__{name}"] = estimator
            parameters |= {f"{own}__{key}": value for key, value in nested.items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        prefix = f"{self._pool_name}__"
        nested = {key: value for key, value in parameters.items() if key.startswith(prefix)}
        super().set_params(**{key: parameters[key] for key in parameters.keys() - nested})
        for key in sorted(nested):  # an estimator comes before its parameters
            name, _, parameter = key.removeprefix(prefix).partition("__")
            if name not in (pool := self._named):
                raise SettingsError(
                    f"{key} names none of `{self._pool_name}`, which are {list(pool)}"
                )
            if parameter:
                pool[name].set_params(**{parameter: nested[key]})
            else:
                setattr(self, self._pool_name, pool | {name: nested[key]})
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._given is None
        return tags

    @property
    def _given(self) -> Any:
        return getattr(self, self._pool_name)

    @property
    def _named(self) -> dict[str, Any]:
        try:
            return dict(self._given or {})
        except (TypeError, ValueError):  # scikit-learn leaves it to `fit` to refuse an argument
            return {}

    def _fit(
        self, X: Any, label: np.ndarray, weight: np.ndarray | None, loss: str, classes: Any = None
    ) -> dict[str, Any]:
        """Fit the method, and return the fitted pool.

        With `classes`, a label is a position among them.
        """
        names = () if classes is None else tuple(map(str, classes))
        method = method_for(_settings(self.random_state, loss=loss), names)
        task, settings = method.task, method.settings
        if (label < task.loss.lowest).any():
            raise InputError(f"y is negative in places, which the loss {loss} does not allow")
        estimators = in_memory.usual(task) if self._given is None else dict(self._given)
        if len(estimators) < 2:
            raise InputError(f"{self._pool_name} needs two or more estimators, each named once")

        columns, is_small = FrameColumns.of(pd.DataFrame(X)), len(label) < _FEWEST_LABELLED_ROWS
        hashes = np.resize(columns.duplicate_hashes(), len(label))
        # Few rows go in a fixed order, so that the luck of the folds cannot follow the caller's.
        order = np.lexsort((label, hashes)) if is_small else np.arange(len(label))
        unit = in_memory.units(hashes[order], settings.seed)
        is_held = (unit < _VALIDATION_SHARE * unit.max()) & (not is_small)
        self.inputs_ = columns.learnt(order[~is_held])
        X, label = _safe_indexing(X, order), label[order]
        features, weight = self._encoded(X), None if weight is None else weight[order]
        seen = features if self._given is None else X
        labelled = in_memory.Labelled(seen, label, weight, unit, classes)
        pool, predictions = in_memory.cross_fit(estimators, labelled, task, settings.seed)
        self.member_classes_ = {name: each.classes for name, each in pool.items()}
        self.corrections_ = {
            n: astuple(each.correction) for n, each in pool.items() if each.correction
        }

        parts = {"fold": unit % FOLDS, "block": unit} | (
            {} if weight is None else {"weight": weight}
        )
        rows = task.examples(features, predictions, label, **parts)
        self.overall_ranking_, self.selector_ = rows.errors_in_use().argsort(kind="stable"), None
        if self.inputs_.encoding.features and len(pool) > 1 and not is_small:
            by_unit = np.argsort(unit, kind="stable")
            train, held = rows[by_unit][~is_held[by_unit]], rows[by_unit][is_held[by_unit]]
            validation = Validation(held, held.block % 2 == 1)
            self.selector_ = fit(method, InMemory(train, validation, settings, task.formula))
        return {name: each.estimator for name, each in pool.items()}

    def _answers(self, X: Any, pool: dict[str, Any], task: Task) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the selections, and the estimates behind them."""
        X = self._checked(X, reset=False)
        features, index = self._encoded(X), getattr(X, "index", None)
        if len(X) == 0:  # which few estimators take
            shape = (0, len(task.classes)) if isinstance(task, Classification) else (0,)
            return pd.DataFrame(index=index), np.empty(shape)
        seen = features if self._given is None else X
        predictions = np.stack(
            [self._member(*each).predict(seen, task) for each in pool.items()], 1
        )
        members, raw = Pool(pool), pd.DataFrame(index=range(len(X)))
        if self.selector_:
            predictor = Predictor(self.inputs_, members, self.selector_)
            served = predictor.serve(features, raw, predictions)
            table = predictor.table(served)
            estimate = estimates(served)
        else:
            ranking = np.tile(self.overall_ranking_, (len(X), 1))
            choice, estimate = members.first_answer(ranking, features, raw, predictions)
            table = pd.DataFrame(
                dict.fromkeys(["prediction", "blend", "estimate"], task.shown(estimate))
            )
            table["algorithm"] = np.array(members.names, object)[choice]
        return table if index is None else table.set_axis(index), estimate

    def _member(self, name: str, estimator: Any) -> in_memory.Member:
        correction = Correction(*self.corrections_.get(name, ()))
        return in_memory.Member(estimator, self.member_classes_[name], correction)

    def _checked(self, X: Any, reset: bool) -> Any:
        if not isinstance(X, pd.DataFrame):
            finite = "allow-nan" if self._given is None else True
            return validate_data(self, X, reset=reset, ensure_all_finite=finite, dtype=np.float64)
        if not reset and hasattr(self, "feature_names_in_"):
            if missing := [name for name in self.feature_names_in_ if name not in X.columns]:
                raise InputError(f"X lacks the columns {missing}, which it had in fit")
            X = X[self.feature_names_in_]
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _checked_for_fit(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Any, np.ndarray, np.ndarray | None]:
        """Return the rows that count.

        A few rows are repeated as whole weights say, which is exact.
        """
        if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame):
            y = _aligned(y, X.index, "y")
        X = self._checked(X, reset=True)
        try:
            y = check_X_y(np.zeros((len(X), 1)), y, ensure_min_samples=2)[1]
        except (TypeError, ValueError) as error:
            raise InputError(f"y must hold a value for each row: {error}") from error
        if sample_weight is None:
            return X, y, None
        weight = _weights(sample_weight, X)
        repeats = weight.sum() < _FEWEST_LABELLED_ROWS and not (weight % 1).any()
        rows = np.repeat(np.arange(len(y)), weight.astype(int) if repeats else weight > 0)
        return (
            _safe_indexing(X, rows),
            y[rows],
            None if repeats else weight[rows] / weight[rows].mean(),
        )

    def _encoded(self, X: Any) -> np.ndarray:
        if not self.inputs_.encoding.features:
            return np.zeros((len(X), 1), np.float32)
        names = getattr(self, "feature_names_in_", None)
        return self.inputs_.read(
            X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=names)
        )[0]


class PersonaRegressor(RegressorMixin, _Informed):
    """Predict each row with the regressor that the `informed` method picks for it.

    `regressors` names unfitted estimators, which see `X` as it is. By default they are ridge,
    extra trees and gradient boosting, on encoded columns. With under 250 rows, every row gets the
    best single one. With `blend`, `predict` returns the blend and not the pick's prediction.
    """

    _pool_name = "regressors"

    def __init__(
        self,
        regressors: Mapping[str, Any] | Sequence[tuple[str, Any]] | None = None,
        blend: bool = False,
        random_state: Any = 0,
        loss: str = "absolute",
    ) -> None:
        self.regressors = regressors
        self.blend = blend
        self.random_state = random_state
        self.loss = loss

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if Settings(loss=self.loss).has_classes:
            raise SettingsError(f"the loss {self.loss} is for classes; use PersonaClassifier")
        X, y, weight = self._checked_for_fit(X, y, sample_weight)
        self.regressors_ = self._fit(X, _numbers(y), weight, self.loss)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.select(X)["blend" if self.blend else "prediction"])

    def select(self, X: Any) -> pd.DataFrame:
        """Return `algorithm`, `prediction`, `blend`, `estimate`, and a 90% `lower` and `upper`."""
        check_is_fitted(self)
        table, _ = self._answers(X, self.regressors_, method_for(Settings(loss=self.loss)).task)
        return table.reindex(
            columns=["algorithm", "prediction", "blend", "lower", "upper", "estimate"]
        )


class PersonaClassifier(ClassifierMixin, _Informed):
    """Predict classes with the `informed` method: by the blend, a pick or one classifier.

    Validation rows choose among those, by `loss`: `log` or `zero_one`. `classifiers` names unfitted
    estimators, which see `X` as it is. By default they are logistic regression, extra trees and
    gradient boosting, on encoded columns. With under 250 rows, every row gets the best single one.
    """

    _pool_name = "classifiers"

    def __init__(
        self,
        classifiers: Mapping[str, Any] | Sequence[tuple[str, Any]] | None = None,
        loss: str = "log",
        random_state: Any = 0,
    ) -> None:
        self.classifiers = classifiers
        self.loss = loss
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if not Settings(loss=self.loss).has_classes:
            raise SettingsError(f"loss is {self.loss!r}: for classes it should be log or zero_one")
        X, y, weight = self._checked_for_fit(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, label = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class; it needs two or more")
        self.classifiers_ = self._fit(X, label, weight, self.loss, self.classes_)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._answers(X, self.classifiers_, self._task)[1]

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def select(self, X: Any) -> pd.DataFrame:
        """Return `algorithm`, `prediction`, `blend`, `estimate`, `probabilities`, 90% `classes`."""
        check_is_fitted(self)
        table, estimate = self._answers(X, self.classifiers_, self._task)
        named = ["prediction", "blend", "estimate"]
        table = table.reindex(columns=["algorithm", *named, "probabilities", "classes"])
        real = dict(zip(self._task.classes, self.classes_.tolist(), strict=True))
        return table.assign(
            **{name: table[name].map(real) for name in named},
            probabilities=[dict(zip(real.values(), row, strict=True)) for row in estimate.tolist()],
            classes=table["classes"].map(lambda own: [real[name] for name in own], "ignore"),
        )

    @property
    def _task(self) -> Classification:
        return Classification(classes=tuple(map(str, self.classes_)))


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


def _numbers(label: np.ndarray) -> np.ndarray:
    given = plain(to_arrow(pd.DataFrame({"y": label}), {"y": "y"})["y"])
    if not (cells.is_text(given) or cells.is_numeric(given.type)):
        raise InputError(f"y must hold numbers, and holds values of type {given.type}")
    numbers = cells.to_numbers(given).to_numpy(zero_copy_only=False)
    if not np.isfinite(numbers).all():
        example = given.filter(~np.isfinite(numbers))[0].as_py()
        raise InputError(
            f"y must hold numbers, and holds {example!r}; for classes, use PersonaClassifier"
        )
    return np.array(numbers)


def _weights(given: Any, X: Any) -> np.ndarray:
    if given is None:
        return np.ones(len(X))
    if isinstance(X, pd.DataFrame) and isinstance(given, pd.Series):
        given = _aligned(given, X.index, "sample_weight")
    weight = np.asarray(given, float)
    if weight.shape != (len(X),) or not (np.isfinite(weight) & (weight >= 0)).all():
        raise InputError("sample_weight must hold a finite number of 0 or more for each row")
    if not weight.any():
        raise InputError("every sample_weight is zero, so there is no row to learn from")
    return weight
