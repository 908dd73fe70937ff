"""Fit the pool: search any grids, fit each member without each fold, and refit it on more rows.

Every step is a list of independent fits, which Spark or a loop may run.
"""

import logging
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from personas import caps
from personas.pool import refits
from personas.pool.candidates import Candidate, Figures
from personas.pool.fitted import Bag
from personas.pool.labelled import PoolRows
from personas.pool.large.stream import FOLDS, HELD
from personas.pool.problem import Learnt
from personas.tasks.examples import Examples
from personas.tasks.task import Task

log = logging.getLogger(__name__)

# Like `map`, for fits that may change the rows that they are given.
Run = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


_CLOSE_BEHIND = 1.03


@dataclass(frozen=True)
class Failure:
    cause: str


@dataclass(frozen=True)
class CrossFitted:
    """Hold one member's models by fold, and what they showed on the rows that they had not seen."""

    candidate: Candidate  # with its correction
    models: list[Any]
    stops: list[Learnt]  # where the fits stopped, without their models
    taught_rows: float  # of a model with such a length, on average
    predictions: np.ndarray  # in the order of the rows
    figures: Figures
    whole: Any = None  # on a large table, a strong member's model of all train rows

    @property
    def measured(self) -> Any:
        """Return the model that answers the validation and test rows."""
        return self.whole or Bag(self.models)

    def with_whole(self, learnt: Learnt) -> "CrossFitted":
        """Add the model of all train rows. Its length then sets that of the refit."""
        stream = self.candidate.stream
        assert stream
        whole, rows = learnt.model.corrected(self.candidate.correction), stream.without(HELD).rows
        return replace(self, whole=whole, stops=[learnt._replace(model=None)], taught_rows=rows)

    def for_refit(self, rows: int) -> Candidate:
        rows = self.candidate.stream.rows if self.candidate.stream else rows
        return self.candidate.lasting(self.stops, rows / self.taught_rows)

    def as_member(self, model: Any, rows: int) -> "FittedMember":
        """Join it with the model that is served, which has learnt from so many rows."""
        parameters = self.for_refit(rows).parameters
        return FittedMember(
            model, self.measured, parameters, self.models, self.predictions, self.figures
        )


@dataclass(frozen=True)
class FittedMember:
    """Hold all that a run keeps of fitting one algorithm."""

    model: Any  # the one that is served
    measured: Any  # the one that has seen no validation or test row
    parameters: dict[str, Any]
    fold_models: list[Any]
    predictions: np.ndarray  # theirs, for the rows that each had not seen
    figures: Figures


@dataclass
class PoolFitter:
    task: Task
    run: Run = lambda fit, parts: list(map(fit, parts))
    failures: dict[str, str] = field(default_factory=dict)  # by algorithm, the latest cause

    def fit(
        self, candidates: list[Candidate], rows: PoolRows, folds: Sequence[int], final: PoolRows
    ) -> dict[str, FittedMember]:
        """Cross-fit on `rows`, and refit on the `final` ones. Members that fail are left out."""
        fitted = self.cross_fit(candidates, rows, folds)
        refitted = self.refit(fitted, rows, final)
        return {name: fitted[name].as_member(model, len(final)) for name, model in refitted.items()}

    def fit_large(
        self,
        candidates: list[Candidate],
        rows: PoolRows,
        validation: PoolRows,
        final: PoolRows,
        weigh: Callable[[Examples, Examples], np.ndarray],
    ) -> dict[str, FittedMember]:
        """Work like `fit`, where the strong members have a stream and `rows` is only a sample.

        Such a member is refitted only if it gets weight. `weigh` takes train and validation rows.
        """
        fitted = self.cross_fit(candidates, rows, range(FOLDS), validation)
        if not fitted:
            return {}
        unseen = [each.predictions for each in fitted.values()]
        answers = [each.measured.predict(validation.features) for each in fitted.values()]
        weights = weigh(
            rows.scored(np.stack(unseen, axis=1), self.task),
            validation.scored(np.stack(answers, axis=1), self.task),
        )
        idle = {
            name: each.measured
            for (name, each), weight in zip(fitted.items(), weights, strict=True)
            if each.whole and not weight
        }
        models = idle | self.refit({n: fitted[n] for n in fitted if n not in idle}, rows, final)
        return {name: fitted[name].as_member(model, len(final)) for name, model in models.items()}

    def search(self, grid: list[Candidate], rows: PoolRows, folds: int) -> list[Candidate]:
        """Return each algorithm's best point. One that has only one is not tried."""
        sizes = Counter(point.algorithm for point in grid)
        losses: dict[int, list[float]] = {
            at: [] for at, point in enumerate(grid) if sizes[point.algorithm] > 1
        }
        splits = rows.trials(folds, caps.GRID_ROWS) if losses else []
        if splits:
            log.info(f"{len(losses)} grid points, judged on {len(splits)} of the folds")
        for number, (taught, held) in enumerate(splits):
            if number:
                means = {at: float(np.mean(own)) for at, own in losses.items()}
                losses = {at: losses[at] for at in worth_another_fold(grid, means)}
            trial = partial(Candidate.trial, rows=rows[taught], held=rows[held], task=self.task)
            outcomes = self.attempts(trial, [grid[at] for at in losses])
            for at, outcome in zip(list(losses), outcomes, strict=True):
                if self._worked(grid[at], outcome):
                    losses[at].append(outcome.loss)
                else:
                    del losses[at]
        worst_first = sorted(losses, key=lambda at: (np.mean(losses[at]), at), reverse=True)
        best = {grid[at].algorithm: at for at in worst_first}.values()
        return [point for at, point in enumerate(grid) if sizes[point.algorithm] == 1 or at in best]

    def fit_once(
        self, candidates: list[Candidate], rows: PoolRows, held: PoolRows
    ) -> dict[str, FittedMember]:
        """Fit each candidate on all of the `rows`. The `held` ones stop it early and judge it."""
        both = replace(held.joined(rows), fold=np.repeat([0, 1], [len(held), len(rows)]))
        return {
            name: replace(each, whole=each.models[0]).as_member(each.models[0], len(rows))
            for name, each in self.cross_fit(candidates, both, [0]).items()
        }

    def cross_fit(
        self,
        candidates: list[Candidate],
        rows: PoolRows,
        folds: Sequence[int],
        validation: PoolRows | None = None,
    ) -> dict[str, CrossFitted]:
        """Fit each candidate without each of these folds, which stops it early and judges it.

        One that has a stream is also fitted on all train rows, and stopped by the `validation`.
        """
        # The longest come first. The others go fold by fold, so that the share of the fits that
        # is done tells the time that is left.
        wholes = [(None, each) for each in candidates if each.stream]
        parts: list[tuple[int | None, Candidate]] = [*wholes, *product(folds, candidates)]
        outcomes = self.attempts(partial(_without_fold, rows, validation, self.task), parts)
        fitted = {}
        for candidate in candidates:
            own = {
                k: got for (k, its), got in zip(parts, outcomes, strict=True) if its is candidate
            }
            if all(self._worked(candidate, each) for each in own.values()):
                whole = own.pop(None, None)
                joined = attempt(partial(self._joined, candidate, rows, folds), [*own.values()])
                if self._worked(candidate, joined):
                    fitted[candidate.algorithm] = joined.with_whole(whole[0]) if whole else joined
        return fitted

    def refit(
        self, members: dict[str, CrossFitted], rows: PoolRows, final: PoolRows
    ) -> dict[str, Any]:
        """Fit each member once on the `final` rows, for as long as its folds call for.

        One that then strays from its folds' models, which learnt from `rows`, is replaced by them.
        """
        probes = rows.features[: refits.PROBED_ROWS]
        parts = [
            (each, refits.usual_miss(each.predictions, rows.label)) for each in members.values()
        ]
        outcomes = self.attempts(partial(_refitted, final, probes, self.task), parts)
        models = {}
        for (name, member), outcome in zip(members.items(), outcomes, strict=True):
            if outcome is None:
                log.warning(refits.kept_as_measured(name))
            if self._worked(member.candidate, outcome):
                models[name] = outcome or member.measured
        return models

    def warn_of_failures(self, working: Container[str]) -> None:
        for name, cause in self.failures.items():
            fate = "is tuned without a grid point" if name in working else "is left out"
            log.warning(f"{name} {fate}, because it failed: {cause}")

    def attempts(self, fit: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
        """Return the fit's result for each part, or its `Failure`."""
        return self.run(partial(attempt, fit), parts)

    def _joined(
        self,
        candidate: Candidate,
        rows: PoolRows,
        folds: Sequence[int],
        fits: list[tuple[Learnt, np.ndarray]],
    ) -> CrossFitted:
        held = rows[np.isin(rows.fold, folds)]
        predicted = np.concatenate([each for _, each in fits])
        predicted = predicted[np.argsort(held.fold, kind="stable").argsort()]
        candidate = candidate.learning(held, predicted, self.task)
        predicted = candidate.correction(predicted)
        return CrossFitted(
            candidate,
            [learnt.model.corrected(candidate.correction) for learnt, _ in fits],
            [learnt._replace(model=None) for learnt, _ in fits],
            len(rows) - len(held) / len(folds),
            predicted,
            Figures.of(held, predicted, self.task),
        )

    def _worked(self, candidate: Candidate, outcome: Any) -> bool:
        if isinstance(outcome, Failure):
            self.failures[candidate.algorithm] = outcome.cause
        return not isinstance(outcome, Failure)


def attempt(fit: Callable[[Any], Any], part: Any) -> Any:
    try:
        return fit(part)
    except Exception as error:  # one bad algorithm must not sink the others
        return Failure(" ".join(f"{type(error).__name__}: {error}".split())[:300])


def worth_another_fold(grid: list[Candidate], losses: dict[int, float]) -> list[int]:
    """Keep each algorithm's better half of the points, and any that is close behind its best."""
    loss = pd.Series(losses, dtype=float)
    own = loss.groupby([grid[at].algorithm for at in losses])
    is_kept = (loss <= own.transform("median")) | (loss <= _CLOSE_BEHIND * own.transform("min"))
    return list(loss.index[is_kept])


def _without_fold(
    rows: PoolRows, validation: PoolRows | None, task: Task, part: tuple[int | None, Candidate]
) -> tuple[Learnt, np.ndarray | None]:
    """Return the model, and its predictions for the fold. With no fold, it takes all train rows."""
    fold, candidate = part
    if fold is None:
        return candidate.without(HELD).fit(rows.seeded(rows.seed + HELD), task, validation), None
    held, taught = rows[rows.fold == fold], rows[rows.fold != fold]
    # With a seed of its own for each fold, their mean also averages out the noise of one seed.
    learnt = candidate.without(HELD, fold).fit(taught.seeded(rows.seed + fold), task, held)
    return learnt, learnt.model.predict(held.features)


def _refitted(
    rows: PoolRows, probes: np.ndarray, task: Task, part: tuple[CrossFitted, float]
) -> Any:
    """Return the member's model for these rows, or None if it strays on the `probes`."""
    member, usual_miss = part
    model = member.for_refit(len(rows)).fit(rows, task).model
    by_fold = [each.predict(probes) for each in member.models]
    return None if refits.strays(model.predict(probes), by_fold, usual_miss) else model
