"""Apply the `informed` method in memory. The regressor and the classifier share this."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_X_y, validate_data

from personas import threads
from personas.errors import InputError, SettingsError
from personas.estimators import timing, training
from personas.estimators.arguments import aligned, as_weights, with_columns
from personas.estimators.base import Estimator, settings_for
from personas.estimators.training import FEWEST_ROWS
from personas.features.frame_columns import FrameColumns
from personas.features.order import directions, ordered
from personas.ingest.from_pandas import as_pandas
from personas.methods import method_for
from personas.methods.method import Method
from personas.model.constraints import Constraints
from personas.model.predictor import Predictor, estimates
from personas.neighbours.intervals import label_limits
from personas.neighbours.policy import Policy
from personas.pool import in_memory
from personas.pool.labelled import PoolRows
from personas.pool.pool import Pool
from personas.tasks.examples import FOLDS
from personas.tasks.losses import Correction
from personas.tasks.task import Classification, Task


class WithPool(Estimator):
    """Apply the `informed` method to a pool of estimators, which it learns from out of fold."""

    _pool_name: str  # of the argument that holds them
    random_state: Any
    time_limit: float | None
    increasing: Sequence[Any] | None
    decreasing: Sequence[Any] | None
    pool_: Pool | None  # if it is the built-in one
    columns_: list[Any] | None  # of a DataFrame; scikit-learn remembers only names that are text
    # By name: what a classifier calls the classes, or a regressor's shift and floor.
    member_classes_: dict[str, tuple[Any, ...]]
    corrections_: dict[str, tuple[float, float | None]]

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without a second copy of the built-in members in `pool_`."""
        state = super().__getstate__()
        return state | {f"{self._pool_name}_": None} if getattr(self, "pool_", None) else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if pool := getattr(self, "pool_", None):
            setattr(self, f"{self._pool_name}_", pool.models)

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
        self,
        X: Any,
        label: np.ndarray,
        weight: np.ndarray | None,
        loss: str,
        classes: Any = None,
        positive: int | None = None,
    ) -> dict[str, Any]:
        """Fit the method, and return the fitted pool.

        With `classes`, a label is a position among them.
        """
        names, began = () if classes is None else tuple(map(str, classes)), time.monotonic()
        limit = timing.checked(self.time_limit)
        data = {role: _names(getattr(self, role)) for role in ("increasing", "decreasing")}
        method = method_for(
            settings_for(self.random_state, loss=loss, time_limit=limit, data=data), names
        )
        task, settings = method.task, method.settings
        if (label < task.loss.lowest).any():
            raise InputError(f"y is negative in places, which the loss {loss} does not allow")
        if self._given is not None and len(dict(self._given)) < 2:
            raise InputError(f"{self._pool_name} needs two or more estimators, each named once")

        columns = FrameColumns.of(pd.DataFrame(X))
        hashes = np.resize(columns.duplicate_hashes(), len(label))
        # Few rows go in a fixed order, so that their folds do not depend on the order given.
        order = np.lexsort((label, hashes)) if len(label) < FEWEST_ROWS else np.arange(len(label))
        split = training.Split.of(in_memory.units(hashes[order], settings.seed), settings)
        self.inputs_ = columns.learnt(order[split.train])
        asked = {}
        if settings.data.is_ordered:
            asked = directions(
                data["increasing"], data["decreasing"], columns.schema.names, names, positive
            )
            self.inputs_ = self.inputs_.model_copy(
                update={"encoding": ordered(self.inputs_.encoding, asked)}
            )
        X, label = _safe_indexing(X, order), label[order]
        features, weight = self._encoded(X), None if weight is None else weight[order]
        fold = split.folds(settings.pool.folds)
        blocks = self.inputs_.encoding.blocks
        labelled = PoolRows(features, label, fold, blocks, settings.seed, weight)
        if self._given is None:
            method, remark = timing.planned(method, names, labelled, split, began, fits_pool=True)
            labelled = replace(labelled, fold=split.folds(method.settings.pool.folds))
            self.pool_, predictions = training.built_in_pool(method, labelled)
            pool = self.pool_.models
        else:
            pool, predictions = self._own_pool(
                in_memory.Labelled(X, label, weight, fold, classes), method, asked
            )
            method, remark = timing.planned(method, names, labelled, split, began, fits_pool=False)

        parts = {"fold": split.unit % FOLDS, "block": split.unit}
        rows = task.examples(
            features, predictions, label, **parts, weight=as_weights(weight, label)
        )
        self.overall_ranking_, self.selector_ = rows.errors_in_use().argsort(kind="stable"), None
        self.label_limits_ = label_limits(label) if classes is None else (None, None)
        best = list(pool)[self.overall_ranking_[0]]
        self.verdict_ = f"Use one model, {best}: there is too little to tell whether any more pays."
        if self.inputs_.encoding.features and len(pool) > 1 and split.validation.any():
            self.selector_, self.verdict_ = training.selector_and_verdict(
                method, rows, split, list(pool), self._given is None, self.inputs_.encoding
            )
        self.verdict_ += remark
        return pool

    def _own_pool(
        self, rows: in_memory.Labelled, method: Method, asked: dict[str, int]
    ) -> tuple[dict[str, Any], np.ndarray]:
        pool, predictions = in_memory.cross_fit(
            dict(self._given), rows, method.task, method.settings.seed, asked
        )
        self.pool_ = None
        self.member_classes_ = {name: each.classes for name, each in pool.items()}
        self.corrections_ = {
            n: (each.correction.shift, each.correction.floor)
            for n, each in pool.items()
            if each.correction
        }
        return {name: each.estimator for name, each in pool.items()}, predictions

    def _answers(
        self, X: Any, pool: dict[str, Any], task: Task, asked: Constraints | None = None
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the selections for a checked `X`, and the estimates behind them."""
        asked = asked if asked and (asked.reasons is not None or asked.levels) else None
        members, index = Pool(pool), getattr(X, "index", None)
        if len(X) == 0:  # which few estimators take
            shape = (0, len(task.classes)) if isinstance(task, Classification) else (0,)
            return pd.DataFrame(index=index), np.empty(shape)
        predictor = self.selector_ and Predictor(self.inputs_, members, self.selector_)
        if asked and predictor:
            predictor, features, raw = self._asked_for(asked, predictor, X)
        else:
            features, raw = self._encoded(X), pd.DataFrame(index=range(len(X)))
        with threads.for_rows(len(X)):
            if self.pool_:
                idle = self.selector_.policy.idle if self.selector_ else ()
                predictions = self.pool_.predict(features, raw, idle)
            else:
                seen = features if self._given is None else X
                own = [self._member(*each).predict(seen, task) for each in pool.items()]
                predictions = np.stack(own, axis=1)
        if predictor:
            served = predictor.serve(features, raw, predictions)
            table = predictor.table(served, features, raw)
            estimate = estimates(served)
        elif asked:
            raise SettingsError(f"reasons and quantiles need a model of {FEWEST_ROWS} rows or more")
        else:
            ranking = np.tile(self.overall_ranking_, (len(X), 1))
            choice, estimate = members.first_answer(ranking, features, raw, predictions)
            table = pd.DataFrame({"algorithm": np.array(members.names, object)[choice]})
            table["prediction"] = task.shown(estimate)
            estimate = Policy(label_limits=self.label_limits_).possible(estimate)
            table["blend"] = table["estimate"] = task.shown(estimate)
        return table if index is None else table.set_axis(index), estimate

    def _asked_for(
        self, asked: Constraints, predictor: Predictor, X: Any
    ) -> tuple[Predictor, np.ndarray, pd.DataFrame]:
        """Return the predictor that adds reasons or quantiles, and the rows as it needs them."""
        if asked.reasons and not self.pool_:
            raise SettingsError(
                f"reasons need the built-in {self._pool_name}, or else personas.run"
            )
        features, raw = asked.encoded(predictor, self._frame(X))
        limits = asked.limits(predictor, lambda: (features, raw, len(X)))
        if limits.attribution:  # so that it is made only once
            self.selector_ = replace(predictor.selector, attribution=limits.attribution)
        return replace(predictor, limits=limits), features, raw

    def _member(self, name: str, estimator: Any) -> in_memory.Member:
        correction = Correction(*self.corrections_.get(name, ()))
        return in_memory.Member(estimator, self.member_classes_[name], correction)

    def _checked(self, X: Any, reset: bool) -> Any:
        if not isinstance(X := as_pandas(X), pd.DataFrame):
            finite = "allow-nan" if self._given is None else True
            return validate_data(self, X, reset=reset, ensure_all_finite=finite, dtype=np.float64)
        if not reset and self.columns_ is not None:
            X = with_columns(X, self.columns_)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _checked_for_fit(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Any, np.ndarray, np.ndarray | None]:
        """Return the rows that count.

        A few rows are repeated as whole weights say, which is exact.
        """
        if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame):
            y = aligned(y, X.index, "y")
        X = self._checked(X, reset=True)
        self.columns_ = X.columns.tolist() if isinstance(X, pd.DataFrame) else None
        try:
            y = check_X_y(np.zeros((len(X), 1)), y, ensure_min_samples=2)[1]
        except (TypeError, ValueError) as error:
            raise InputError(f"y must hold a value for each row: {error}") from error
        if sample_weight is None:
            return X, y, None
        weight = as_weights(sample_weight, X)
        repeats = weight.sum() < FEWEST_ROWS and not (weight % 1).any()
        rows = np.repeat(np.arange(len(y)), weight.astype(int) if repeats else weight > 0)
        return (
            _safe_indexing(X, rows),
            y[rows],
            None if repeats else weight[rows] / weight[rows].mean(),
        )

    def _encoded(self, X: Any) -> np.ndarray:
        if not self.inputs_.encoding.features:
            return np.zeros((len(X), 1), np.float32)
        return self.inputs_.read(self._frame(X))[0]

    def _frame(self, X: Any) -> pd.DataFrame:
        return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=self.columns_)


def _names(columns: Any) -> list[str]:
    """Return one column or several as a list of names. Those of an array are their numbers."""
    return [] if columns is None else list(map(str, np.atleast_1d(np.array(columns, object))))
