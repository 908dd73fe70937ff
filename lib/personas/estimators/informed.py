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
from personas.tasks.decision_rule import DecisionRule, Payoff
from personas.tasks.task import Classification

_ON_REQUEST = ["quantiles", "reasons"]


class PersonaRegressor(RegressorMixin, WithPool):
    """Predict a number by an ensemble, which is corrected for each row from the rows most like it.

    This is a scikit-learn estimator. It trains in memory as `personas.run` does on Spark. With
    under 250 rows, it uses the best single model and gives no interval.

    Parameters
    ----------
    regressors : dict, optional
        Unfitted estimators by name, which get `X` as it is. The default is the built-in eight.
    blend : bool, default False
        Have `predict` return the corrected ensemble even where a single model did better.
    random_state : int, default 0
        The seed of the splits and of every model.
    loss : str, default "absolute"
        Or `squared`, `quantile:Q`, `poisson` or `tweedie:POWER`.
    time_limit : float, optional
        The seconds that `fit` may take. Your own estimators are fitted first, whatever they take.
    exposure : str, optional
        The column of `X`, such as the years insured, over which `y` is a total.
    increasing : list of str, optional
        The estimate will never fall as one of these columns rises.
    decreasing : list of str, optional
        The estimate will never rise as one of these columns rises.

    Attributes
    ----------
    verdict_ : str
        What `predict` returns, and what that gained on rows that `fit` held out.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X = pandas.DataFrame({"area": numpy.linspace(40, 200, 100)})
    >>> pool = {"ridge": Ridge(), "tree": DecisionTreeRegressor()}
    >>> regressor = personas.PersonaRegressor(pool).fit(X, 3 * X["area"])
    >>> regressor.verdict_[:20]
    'Use one model, ridge'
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
        """Fit the pool, learn which rows are alike, and decide what to serve.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, columns)
            A DataFrame may hold text, dates and empty cells.
        y : array of shape (rows,)
            The numbers to predict.
        sample_weight : array of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        self

        Examples
        --------
        >>> regressor = regressor.fit(X, 3 * X["area"], sample_weight=X["area"])
        """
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
        """Estimate the number for each row.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, columns)
            Rows with the columns that `fit` got.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> regressor.predict(X[:1]).round().tolist()
        [120.0]
        """
        return np.asarray(self.select(X)["blend" if self.blend else "estimate"])

    def select(
        self, X: Any, reasons: int | None = None, quantiles: Sequence[float] = ()
    ) -> pd.DataFrame:
        """Give the estimate for each row, with its interval and the model to trust most.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, columns)
            Rows with the columns that `fit` got.
        reasons : int, optional
            Add this many of the columns that moved each row most. It needs the built-in pool.
        quantiles : list of float, optional
            Add the label's quantiles at these levels.

        Returns
        -------
        pandas.DataFrame
            `estimate` with its 90% interval from `lower` to `upper`, the best `algorithm` with its
            `prediction`, and the corrected ensemble as `blend`.

        Examples
        --------
        >>> regressor.select(X[:1])["algorithm"].tolist()
        ['ridge']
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
    """Predict a class by an ensemble, which is corrected for each row from the rows most like it.

    This is a scikit-learn estimator. It trains in memory as `personas.run` does on Spark. With
    under 250 rows, it uses the best single model. `positive`, `threshold` and `payoff` may be
    changed after `fit`.

    Parameters
    ----------
    classifiers : dict, optional
        Unfitted estimators by name, which get `X` as it is. The default is the built-in eight.
    loss : {"log", "zero_one"}, default "log"
        What the ensemble aims to keep low.
    random_state : int, default 0
        The seed of the splits and of every model.
    time_limit : float, optional
        The seconds that `fit` may take. Your own estimators are fitted first, whatever they take.
    positive : optional
        The class that you want to find. Of two classes, the default is the rarer.
    threshold : float, optional
        Choose the positive class wherever its probability is at least this.
    payoff : dict, optional
        What each decision earns, by true class and then by chosen class. `predict` then gives the
        class with the highest expected payoff.
    increasing : list of str, optional
        The positive class's probability will never fall as one of these columns rises.
    decreasing : list of str, optional
        That probability will never rise as one of these columns rises.

    Attributes
    ----------
    verdict_ : str
        What `predict` returns, and what that gained on rows that `fit` held out.
    classes_ : array
        The classes, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X = pandas.DataFrame({"area": numpy.linspace(40, 200, 100)})
    >>> kind = numpy.where(X["area"] > 90, "house", "flat")
    >>> pool = {"logistic": LogisticRegression(), "bayes": GaussianNB()}
    >>> classifier = personas.PersonaClassifier(pool).fit(X, kind)
    >>> classifier.classes_.tolist()
    ['flat', 'house']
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
        """Fit the pool, learn which rows are alike, and decide what to serve.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, columns)
            A DataFrame may hold text, dates and empty cells.
        y : array of shape (rows,)
            The classes to predict.
        sample_weight : array of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        self

        Examples
        --------
        >>> classifier = classifier.fit(X, kind)
        """
        if not Settings(loss=self.loss).has_classes:
            raise SettingsError(f"loss is {self.loss!r}: for classes it should be log or zero_one")
        X, y, weight = self._checked_for_fit(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, label = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class; it needs two or more")
        self.class_counts_ = np.bincount(label, weight)
        positive = self._decision_rule().positive  # a refusal should not wait for the fit
        with threads.for_rows(len(y)):
            self.classifiers_ = self._fit(X, label, weight, self.loss, self.classes_, positive)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate each class's probability for each row.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, columns)
            Rows with the columns that `fit` got.

        Returns
        -------
        array of shape (rows, classes)

        Examples
        --------
        >>> classifier.predict_proba(X[:1]).round(1).tolist()
        [[1.0, 0.0]]
        """
        check_is_fitted(self)
        return self._answers(self._checked(X, reset=False), self.classifiers_, self._task)[1]

    def predict(self, X: Any) -> np.ndarray:
        """Choose the likeliest class for each row, unless there is a `threshold` or a `payoff`.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, columns)
            Rows with the columns that `fit` got.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> classifier.predict(X[:1]).tolist()
        ['flat']
        """
        probabilities = self.predict_proba(X)
        return np.asarray(self.classes_[self._decision_rule().choose(probabilities)])

    def select(self, X: Any, reasons: int | None = None) -> pd.DataFrame:
        """Give the class for each row, with its probabilities and the model to trust most.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, columns)
            Rows with the columns that `fit` got.
        reasons : int, optional
            Add this many of the columns that moved each row most. It needs the built-in pool.

        Returns
        -------
        pandas.DataFrame
            `estimate`, its `probabilities`, and a set of `classes` that holds the true one for 90%
            of the rows. Also the best `algorithm` with its `prediction`, and the `blend`.

        Examples
        --------
        >>> classifier.select(X[-1:])["estimate"].tolist()
        ['house']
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
            estimate=self.classes_[self._decision_rule().choose(estimate)],
            probabilities=[dict(zip(real.values(), row, strict=True)) for row in estimate.tolist()],
            classes=table["classes"].map(lambda own: [real[name] for name in own], "ignore"),
        )

    def _decision_rule(self) -> DecisionRule:
        usual = DecisionRule.usual(self.class_counts_)
        return usual.but(self._task.classes, self.positive, self.payoff, self.threshold)

    @property
    def _task(self) -> Classification:
        return Classification(classes=tuple(map(str, self.classes_)))
