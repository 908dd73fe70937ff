"""Time this machine, and small fits of each member from which its real ones can be foreseen."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from personas.pool.candidates import Candidate
from personas.pool.fitting import Failure, PoolFitter
from personas.pool.labelled import PoolRows
from personas.pool.recipes import Recipe
from personas.tasks.task import Task

_REFERENCE_SECONDS = 0.047  # of the loop in `pace`, on the core that `forecast` was measured on
_EFFORTS = (0.004, 0.02)
_SIZES = (1_000, 4_000)
_FIRST_ROWS, _MOST_ROWS, _PREDICTED_ROWS = 100, 40_000, 1_000
_STEEPEST = 2.2  # as a power of the rows, which covers kernel methods


class Seconds(NamedTuple):
    """Hold the time of one fit, and of predicting one row."""

    fit: float
    predict: float


@dataclass(frozen=True)
class ByRounds:
    """Foresee a member that learns in rounds. It is taken never to stop early."""

    rows: int
    short: Seconds
    long: Seconds
    has_fixed_length: bool

    def seconds(self, rows: float, effort: float) -> Seconds:
        low, high = _EFFORTS
        effort = 1 if self.has_fixed_length else effort
        # The slope is a difference of two short times, which noise could all but cancel.
        fit, predict = (
            long + (effort - high) * max((long - short) / (high - low), 0.4 * long / high)
            for short, long in zip(self.short, self.long, strict=True)
        )
        growth = rows / self.rows
        return Seconds(fit * max(growth, math.sqrt(growth)), predict)


@dataclass(frozen=True)
class ByRows:
    """Foresee any other member, by how its times grow from one size to the next."""

    small: Seconds
    large: Seconds

    def seconds(self, rows: float, effort: float) -> Seconds:
        return Seconds(*map(partial(_grown, rows), self.small, self.large))


class Probe(NamedTuple):
    """Hold what one algorithm's trial showed."""

    cost: ByRounds | ByRows
    points: int  # in its grid
    pace: float


UNTRIED = Probe(ByRows(*2 * [Seconds(math.inf, math.inf)]), 1, math.nan)  # no plan takes it


def pace() -> float:
    """Return how many times as long as the reference core this one takes, as busy as it is now."""
    laps = []
    for _ in range(3):
        began = time.perf_counter()
        sum(len(str(number)) for number in range(700_000))
        laps.append(time.perf_counter() - began)
    return float(np.median(laps)) / _REFERENCE_SECONDS


def probes(fits: PoolFitter, grid: list[Candidate], rows: PoolRows) -> dict[str, Probe]:
    """Try each algorithm. One that fails costs nothing, and is left for `fit` to report."""
    grids = {name: list(own) for name, own in groupby(grid, lambda point: point.algorithm)}
    none = Seconds(0, 0)
    found = fits.attempts(partial(_probe, rows, fits.task), list(grids.values()))
    return {
        name: Probe(ByRows(none, none), 1, pace()) if isinstance(each, Failure) else each
        for name, each in zip(grids, found, strict=True)
    }


def _probe(rows: PoolRows, task: Task, points: list[Candidate]) -> Probe:
    """Time small fits of an algorithm. A grid's two ends stand for it all."""
    held, taught = rows[rows.fold == rows.fold[0]], rows[rows.fold != rows.fold[0]][:_MOST_ROWS]
    costs = [_cost(each, taught, held, task) for each in points[:: max(len(points) - 1, 1)]]
    return Probe(max(costs, key=lambda each: each.seconds(len(taught), 1)), len(points), pace())


def _cost(point: Candidate, rows: PoolRows, held: PoolRows, task: Task) -> ByRounds | ByRows:
    timed = partial(_timed, held=held, task=task)
    if not (isinstance(point.recipe, Recipe) and (length := point.recipe.length_parameter)):
        return ByRows(*(timed(point, rows[:size]) for size in _SIZES))

    def shortened(effort: float) -> Candidate:
        fixed = point.parameters.get(length)
        parameters = point.parameters | ({length: math.ceil(fixed * effort)} if fixed else {})
        return replace(point, parameters=parameters, recipe=replace(recipe, effort=effort))

    recipe = point.recipe
    timed(shortened(_EFFORTS[0]), rows[:_FIRST_ROWS])  # this loads its library
    short, long = (timed(shortened(effort), rows) for effort in _EFFORTS)
    return ByRounds(len(rows), short, long, length in point.parameters)


def _timed(point: Candidate, rows: PoolRows, held: PoolRows, task: Task) -> Seconds:
    asked = np.resize(held.features, (_PREDICTED_ROWS, held.features.shape[1]))
    began = time.perf_counter()
    model = point.fit(rows, task, held).model
    fitted = time.perf_counter()
    model.predict(asked)
    return Seconds(fitted - began, (time.perf_counter() - fitted) / _PREDICTED_ROWS)


def _grown(rows: float, small: float, large: float) -> float:
    """Go on by a line or by a power, whichever is steeper."""
    low, high = _SIZES
    if rows <= high or large <= small:
        return large
    power = min(math.log(large / small, high / low), _STEEPEST)
    line = large + (large - small) * (rows - high) / (high - low)
    return float(max(line, large * (rows / high) ** power))
