"""Predict a number or a class by the `informed` method, as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from personas import threads
from personas.config import DataSettings, Settings
from personas.errors import InputError, SettingsError
from personas.estimators.arguments import as_numbers, screened
from personas.estimators.exposure import as_rates, as_totals, without_exposure
from personas.estimators.with_pool import WithPool
from personas.features.exposure import TOTALS
from personas.methods import method_for
from personas.methods.completing import needs_balance
from personas.model.constraints import Constraints
from personas.tasks.stakes import Payoff, Stakes
from personas.tasks.task import Classification

_ON_REQUEST = ["quantiles", "reasons"]


class PersonaRegressor(RegressorMixin, WithPool):
    """Predict numbers by the `informed` method: an ensemble that neighbours correct row by row.

    `regressors` names unfitted estimators, which see `X` as it is. By default they are the
    pipeline's eight. With under 250 rows, every row gets the best single one. `predict` returns
    `estimate`, which `verdict_` describes, or with `blend` the blend whatever the verdict.

    `exposure` names the column of `X` over which `y` is a total. The estimate never falls as a
    column in `increasing` rises, and never rises with one in `decreasing`.
    """

    _pool_name = "regressors"

    def __init__(
        self,
        regressors: Mapping[str, Any] | Sequence[tuple[str, Any]] | None = None,
        blend: bool = False,
        random_state: Any = 0,
        loss: str = "absolute",
        time_limit: float | None = None,
        exposure: Any = None,
        increasing: Sequence[Any] | None = None,
        decreasing: Sequence[Any] | None = None,
    ) -> None:
        self.regressors = regressors
        self.exposure = exposure
        self.increasing = increasing
        self.decreasing = decreasing
        self.blend = blend
        self.random_state = random_state
        self.loss = loss
        self.time_limit = time_limit

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if Settings(loss=self.loss).has_classes:
            raise SettingsError(f"the loss {self.loss} is for classes; use PersonaClassifier")
        roles = DataSettings(exposure=None if self.exposure is None else str(self.exposure))
        settings = Settings(loss=self.loss, data=roles)
        task = method_for(settings).task
        X, y, weight = self._checked_for_fit(X, y, sample_weight)
        X, y, weight = screened(X, as_numbers(y), weight, task)
        X, y, weight = as_rates(X, y, weight, self.exposure)
        with threads.for_rows(len(y)):
            self.regressors_ = self._fit(X, y, weight, self.loss)
        if self.selector_ and needs_balance(self.selector_, settings):
            both = y, self._answers(X, self.regressors_, task)[1]
            self.selector_ = self.selector_.balanced(*np.average(both, axis=1, weights=weight))
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.select(X)["blend" if self.blend else "estimate"])

    def select(
        self, X: Any, reasons: int | None = None, quantiles: Sequence[float] = ()
    ) -> pd.DataFrame:
        """Return `algorithm`, `prediction`, `blend`, `estimate`, and a 90% `lower` and `upper`.

        So many `reasons`, and the `quantiles` at these levels, are added on request.
        """
        check_is_fitted(self)
        X, amount = without_exposure(self._checked(X, reset=False), self.exposure)
        task, asked = (
            method_for(Settings(loss=self.loss)).task,
            Constraints(reasons=reasons, quantiles=quantiles),
        )
        table, _ = self._answers(X, self.regressors_, task, asked)
        table = table.reindex(
            columns=["algorithm", *TOTALS, *table.columns.intersection(_ON_REQUEST)]
        )
        return table if self.exposure is None else as_totals(table, amount)


class PersonaClassifier(ClassifierMixin, WithPool):
    """Predict classes by the `informed` method: an ensemble that neighbours correct row by row.

    `loss` is `log` or `zero_one`. `classifiers` names unfitted estimators, which see `X` as it is.
    By default they are the pipeline's eight. With under 250 rows, every row gets the best single
    one. `verdict_` says what is served, and what that gains.

    `predict` gives the likeliest class, unless there is a `threshold` for the `positive` class or
    a `payoff` by true and chosen class. These three can be changed after `fit`.

    Of two classes, the positive one's probability never falls as a column in `increasing` rises,
    and never rises with one in `decreasing`.
    """

    _pool_name = "classifiers"

    def __init__(
        self,
        classifiers: Mapping[str, Any] | Sequence[tuple[str, Any]] | None = None,
        loss: str = "log",
        random_state: Any = 0,
        time_limit: float | None = None,
        positive: Any = None,
        threshold: float | None = None,
        payoff: Payoff | None = None,
        increasing: Sequence[Any] | None = None,
        decreasing: Sequence[Any] | None = None,
    ) -> None:
        self.increasing = increasing
        self.decreasing = decreasing
        self.classifiers = classifiers
        self.positive = positive
        self.threshold = threshold
        self.payoff = payoff
        self.loss = loss
        self.random_state = random_state
        self.time_limit = time_limit

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if not Settings(loss=self.loss).has_classes:
            raise SettingsError(f"loss is {self.loss!r}: for classes it should be log or zero_one")
        X, y, weight = self._checked_for_fit(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, label = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class; it needs two or more")
        self.class_counts_ = np.bincount(label, weight)
        positive = self._stakes().positive  # a refusal should not wait for the fit
        with threads.for_rows(len(y)):
            self.classifiers_ = self._fit(X, label, weight, self.loss, self.classes_, positive)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._answers(self._checked(X, reset=False), self.classifiers_, self._task)[1]

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return np.asarray(self.classes_[self._stakes().choose(probabilities)])

    def select(self, X: Any, reasons: int | None = None) -> pd.DataFrame:
        """Return `algorithm`, `prediction`, `blend`, `estimate`, `probabilities`, 90% `classes`.

        So many `reasons` are added on request.
        """
        check_is_fitted(self)
        asked = Constraints(
            threshold=self.threshold, positive=self.positive, payoff=self.payoff, reasons=reasons
        )
        table, estimate = self._answers(
            self._checked(X, reset=False), self.classifiers_, self._task, asked
        )
        named = ["prediction", "blend"]
        usual = ["algorithm", *named, "estimate", "probabilities", "classes"]
        table = table.reindex(columns=[*usual, *table.columns.intersection(_ON_REQUEST)])
        real = dict(zip(self._task.classes, self.classes_.tolist(), strict=True))
        return table.assign(
            **{name: table[name].map(real) for name in named},
            estimate=self.classes_[self._stakes().choose(estimate)],
            probabilities=[dict(zip(real.values(), row, strict=True)) for row in estimate.tolist()],
            classes=table["classes"].map(lambda own: [real[name] for name in own], "ignore"),
        )

    def _stakes(self) -> Stakes:
        usual = Stakes.usual(self.class_counts_)
        return usual.but(self._task.classes, self.positive, self.payoff, self.threshold)

    @property
    def _task(self) -> Classification:
        return Classification(classes=tuple(map(str, self.classes_)))
