"""Learn which algorithm to use from a table of costs, in memory."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from personas import threads
from personas.embedding.training_data import InMemory
from personas.errors import InputError, SettingsError
from personas.estimators.arguments import aligned, as_frame, as_weights
from personas.estimators.base import Estimator, settings_for
from personas.features.frame_columns import FrameColumns
from personas.methods.fitting import fit
from personas.methods.route import RouteByErrors
from personas.routing.schedules import Schedules
from personas.tasks.task import PerformanceTable

_FEWEST_COST_ROWS = 8


class PersonaSelector(Estimator):
    """Learn which algorithm to run on a row, from a table of how each did on other rows.

    It holds no rows out, so under a few thousand rows it does better than `personas.run`. With
    under eight rows, or no feature that varies, every row gets the algorithm that is best on
    average.

    Parameters
    ----------
    maximise : bool, default False
        The results are scores, which should be high, and not costs.
    random_state : int, default 0
        The seed of the splits and of every model.
    cutoff : float, optional
        The time at which runs were stopped, if the costs are runtimes. A run that reaches it counts
        as ten times that long.

    Examples
    --------
    >>> problems = pandas.DataFrame({"size": numpy.linspace(1, 50, 60)})
    >>> seconds = pandas.DataFrame({"exact": problems["size"] ** 2 / 10, "greedy": 40})
    >>> selector = personas.PersonaSelector(cutoff=100).fit(problems, seconds)
    >>> selector.algorithms_.tolist()
    ['exact', 'greedy']
    """

    def __init__(
        self, maximise: bool = False, random_state: Any = 0, cutoff: float | None = None
    ) -> None:
        self.maximise = maximise
        self.random_state = random_state
        self.cutoff = cutoff

    def fit(self, features: pd.DataFrame, costs: pd.DataFrame, sample_weight: Any = None) -> Self:
        """Learn from each algorithm's result on each row.

        Parameters
        ----------
        features : DataFrame
            What is known of each row before any algorithm runs.
        costs : DataFrame
            One column for each algorithm, with the index of `features`. An empty or infinite result
            is a failed run.
        sample_weight : array of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        self

        Examples
        --------
        >>> selector = selector.fit(problems, seconds)
        """
        if self.cutoff is not None and (self.maximise or not 0 < self.cutoff < np.inf):
            raise SettingsError("cutoff must be above 0, and cannot go with maximise")
        features, costs = as_frame(features, "features"), as_frame(costs, "costs")
        costs = aligned(costs, features.index, "costs")
        if costs.shape[1] < 2 or not costs.columns.is_unique:
            raise InputError("costs needs two or more columns, one an algorithm, each named once")
        try:
            values = costs.astype(float).to_numpy() * (-1 if self.maximise else 1)
        except (TypeError, ValueError) as error:
            raise InputError(f"costs must be numbers: {error}") from error
        values[~np.isfinite(values)] = np.nan
        weight = as_weights(sample_weight, features)
        if not (ran := ~np.isnan(values).all(axis=1) & (weight > 0)).any():
            raise InputError("costs holds no finite number")

        task, best = PerformanceTable(cutoff=self.cutoff), np.nanmin(values[ran], axis=1)
        regrets = task.errors(values[ran], best)
        self.algorithms_ = costs.columns.to_numpy()
        self.overall_ranking_ = (weight[ran] @ regrets).argsort(kind="stable")
        self.inputs_ = FrameColumns.of(features[ran]).learnt(results=values[ran])
        self.selector_ = None
        if len(regrets) >= _FEWEST_COST_ROWS and self.inputs_.encoding.features:
            encoded, zeros = self.inputs_.read(features[ran])[0], np.zeros(len(regrets), int)
            text = [each.column.name for each in self.inputs_.encoding.texts]
            training = {"min_steps": 200, "epochs": 1.5, "batch_pairs": 64, "layers": [64, 16]}
            settings = settings_for(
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
            data = InMemory(rows, None, settings, task.formula)
            with threads.for_rows(len(rows)):
                self.selector_ = fit(RouteByErrors(task, settings), data).selector
        return self

    def rank(self, features: pd.DataFrame) -> pd.DataFrame:
        """List each row's algorithms from the best to the worst.

        Parameters
        ----------
        features : DataFrame
            Rows with the columns that `fit` got.

        Returns
        -------
        pandas.DataFrame
            The algorithms' names, in columns 1, 2 and so on.

        Examples
        --------
        >>> selector.rank(problems[:1]).to_numpy().tolist()
        [['exact', 'greedy']]
        """
        check_is_fitted(self)
        features = as_frame(features, "features")
        ranking = np.tile(self.overall_ranking_, (len(features), 1))
        if self.selector_ and len(features):
            with threads.for_rows(len(features)):
                ranking = self.selector_.decide(self.inputs_.read(features)[0], None).ranking
        places = range(1, len(self.algorithms_) + 1)
        return pd.DataFrame(self.algorithms_[ranking], features.index, places)

    def predict(self, features: pd.DataFrame) -> pd.Series:
        """Name the best algorithm for each row.

        Parameters
        ----------
        features : DataFrame
            Rows with the columns that `fit` got.

        Returns
        -------
        pandas.Series

        Examples
        --------
        >>> selector.predict(pandas.DataFrame({"size": [3, 45]})).tolist()
        ['exact', 'greedy']
        """
        return self.rank(features)[1].rename("algorithm")

    def schedule(self, features: pd.DataFrame) -> pd.Series:
        """Divide the cutoff among the solvers for each row. Run them in turn until one succeeds.

        Parameters
        ----------
        features : DataFrame
            Rows with the columns that `fit` got.

        Returns
        -------
        pandas.Series
            For each row a list of turns, each with an `algorithm` and its `seconds`.

        Examples
        --------
        >>> round(sum(turn["seconds"] for turn in selector.schedule(problems)[0]))
        100
        """
        if not self.cutoff:
            raise SettingsError("a schedule needs the cutoff; give it to PersonaSelector")
        check_is_fitted(self)
        shape = (len(as_frame(features, "features")), 1)
        found = Schedules(
            np.full(shape, self.overall_ranking_[0]), np.full(shape, float(self.cutoff))
        )
        if self.selector_ and len(features):
            with threads.for_rows(len(features)):
                found = self.selector_.schedules(self.inputs_.read(features)[0])
        return pd.Series(found.named(self.algorithms_), features.index, object, "schedule")
