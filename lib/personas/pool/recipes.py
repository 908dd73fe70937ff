"""Pose the pool's rows as a problem for a built-in learner, and make a member of its model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from personas import caps
from personas.pool.classic import Linear
from personas.pool.fitted import Classifier, Regressor, doubt_after
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.pool.large.stream import RowStream
from personas.pool.preparation import Preparation
from personas.pool.problem import Learner, Learnt, Problem, Sample
from personas.pool.second_settings import Learn, learn_both
from personas.tasks.losses import AbsoluteError, Deviance
from personas.tasks.task import Classification, Task


class View(Enum):
    """Say what a learner sees of the feature matrix."""

    FEATURES = auto()
    WITH_LEVEL_MEANS = auto()
    SCALED = auto()  # those, imputed and standardised, and one-hot columns


@dataclass(frozen=True)
class Recipe:
    learner: Learner
    view: View
    effort: float = 1
    # How a strong member learns from all rows. Its problem then holds only a sample of them.
    learn_large: Callable[[dict[str, Any], Problem, RowStream], Learnt] | None = None
    stream: RowStream | None = None  # those rows, if the table is large
    second: Learn | None = None  # a second setting, for a small table
    outlook: Outlook = field(default_factory=Outlook)

    @property
    def length_parameter(self) -> str | None:
        return self.learner.length_parameter

    def check(self, parameters: dict[str, Any]) -> None:
        self.learner.check(parameters)

    def fit(
        self, parameters: dict[str, Any], rows: PoolRows, task: Task, held: PoolRows | None = None
    ) -> Learnt:
        """Fit the algorithm with these parameters.

        The `held` rows stop it early, unless the parameters fix its length.
        """
        if self.length_parameter is None or self.length_parameter in parameters:
            held = None
        held = held and (held[: caps.LARGE_STOPPING_ROWS] if self.stream else held)
        outlook, columns = (
            self.outlook.learning_from(rows),
            self.stream.columns if self.stream else None,
        )

        def shown(given: PoolRows) -> PoolRows:
            return outlook.taught(given).only(columns)

        learnt = self._member(parameters, shown(rows), task, held and shown(held))
        return learnt._replace(model=replace(learnt.model, positions=columns, outlook=outlook))

    def _member(
        self, parameters: dict[str, Any], rows: PoolRows, task: Task, held: PoolRows | None
    ) -> Learnt:
        if isinstance(task, Classification):
            return self._classifier(parameters, rows, task, held)
        # On a standardised label, one setting suits prices and rates alike.
        middle = np.median if isinstance(task.loss, AbsoluteError) else np.mean
        centre, scale = float(middle(rows.label)), float(rows.label.std()) or 1.0
        if isinstance(task.loss, Deviance):  # its models start from a rate of 1
            centre, scale = 0.0, float(rows.label @ rows.shares) or 1.0
        rows = rows.labelled((rows.label - centre) / scale)
        held = held and held.labelled((held.label - centre) / scale)
        preparation, problem = self._posed(rows, held, task, classes=0)
        if not rows.label.std():  # the boosting libraries refuse a constant
            return Learnt(Regressor(preparation, _constant(problem, rows.label[0]), centre, scale))
        stream = self.stream and self.stream.standardised(centre, scale)
        learnt = self._learn(parameters, problem, stream)
        return learnt._replace(model=Regressor(preparation, learnt.model, centre, scale))

    def _classifier(
        self,
        parameters: dict[str, Any],
        rows: PoolRows,
        task: Classification,
        held: PoolRows | None,
    ) -> Learnt:
        known = np.arange(len(task.classes)) if self.stream else np.unique(rows.label).astype(int)
        held = held and held[np.isin(held.label, known)]
        rows = rows.labelled(known.searchsorted(rows.label))
        held = held and held.labelled(known.searchsorted(held.label))
        preparation, problem = self._posed(rows, held, task, len(known))
        learnt = Learnt(_constant(problem, 0))
        if len(known) > 1:
            learnt = self._learn(parameters, problem, self.stream)
        doubt = doubt_after(self.stream.rows if self.stream else len(rows))
        member = Classifier(preparation, learnt.model, known, len(task.classes), doubt)
        return learnt._replace(model=member)

    def _learn(
        self, parameters: dict[str, Any], problem: Problem, stream: RowStream | None
    ) -> Learnt:
        if stream and self.learn_large:
            return self.learn_large(parameters, problem, stream)
        if self.second:
            return learn_both(self.learner, self.second, parameters, problem)
        return self.learner.learn(parameters, problem)

    def _posed(
        self, rows: PoolRows, held: PoolRows | None, task: Task, classes: int
    ) -> tuple[Preparation, Problem]:
        categories = rows.blocks.categories
        levels = {} if self.view is View.FEATURES or self.stream else categories
        # With more than two classes, a level's mean label would be a mean of their positions.
        label = rows.label * (classes <= 2)
        preparation, inputs = Preparation.fit(
            rows.features, label, levels, self.view is View.SCALED
        )
        train = Sample(inputs, rows.label, rows.relative_weight)
        watched = None
        if held:
            watched = Sample(preparation.transform(held.features), held.label, held.relative_weight)
        posed = task.loss, classes, rows.seed, categories, self.effort
        columns = rows.blocks.directions, rows.blocks.ranges
        return preparation, Problem(train, watched, *posed, *columns)


def _constant(problem: Problem, value: float) -> Linear:
    return Linear(np.zeros((problem.train.inputs.shape[1], 1)), np.array([value], float))
