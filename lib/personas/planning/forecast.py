"""Foresee how long a run takes under given settings.

The members' times come from a probe. The other figures are seconds on a reference core, taken from
profiles of a narrow table and a wide one, and `pace` carries them over to this machine.
"""

import heapq
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sklearn.model_selection import ParameterGrid

from personas import caps
from personas.config import Settings
from personas.ensemble.baselines import baseline_names
from personas.ensemble.tuned_boosting import pool_will_do
from personas.methods import large_tables, method_for
from personas.methods.method import Method, training_settings
from personas.methods.neighbour_learning import space_weights, training_on
from personas.planning import strong_members
from personas.planning.probe import Probe, Seconds
from personas.pool.built_in import BOOSTED, STRONG
from personas.pool.large.stream import FOLDS
from personas.pool.network import SMALL_ROWS
from personas.pool.second_settings import LEAST_EFFORT

_COLD_START, _LEAST_RUN = 14, 44  # Spark's start and first write; the rest of the smallest run
_A_MEGABYTE = 0.6  # of input, on one core
_COMMITS = 9  # of small tables, on the way to the verdict
_OTHER_CELLS = 30  # what a row costs beside its features, in features
_LONGER_REFIT = 1.4
_A_TASK, _LOADING_TORCH = 0.15, 4.5


@dataclass(frozen=True)
class Workload:
    """Describe the table and the machine."""

    pool: int  # rows, as are the next three
    train: int
    validation: int
    test: int
    features: int
    classes: tuple[str, ...]
    probes: dict[str, Probe]
    pace: float
    cores: int = 1
    commit: float = 0  # the seconds that a small Delta write takes; none in memory

    @property
    def is_on_spark(self) -> bool:
        return self.commit > 0

    @property
    def held(self) -> int:
        return self.validation + self.test

    def wall_seconds(self, tasks: list[float]) -> float:
        """Return how long the cores need for these tasks, each of which can use only one."""
        loads = [0.0] * self.cores
        for seconds in sorted(tasks, reverse=True):
            heapq.heapreplace(loads, loads[0] + seconds)
        return max(loads)

    def cells(self, rows: float) -> float:
        """Return the size of so many rows, in millions of cells."""
        return rows * (self.features + _OTHER_CELLS + 8 * len(self.classes)) / 1e6


def least_seconds(pace: float, starts_spark: bool, megabytes_a_core: float) -> float:
    """Return the time of the smallest run, from what is known before the table is read."""
    return pace * (_COLD_START * starts_spark + _LEAST_RUN + _A_MEGABYTE * megabytes_a_core)


def to_verdict(settings: Settings, work: Workload) -> float:
    """Return the seconds from `fit` to `evaluate`."""
    method = method_for(settings, work.classes)
    usual = _train(method, work) + _baselines(method, work) + _serving(settings, work)
    usual += _pairs(settings, work) * method.learns_from_pairs
    usual += _LOADING_TORCH * ("mlp" in settings.built_in and work.is_on_spark)
    return _pool(settings, work) + work.pace * usual + _COMMITS * work.commit


def to_report(settings: Settings, work: Workload) -> float:
    """Return the seconds of the stages after `evaluate`."""
    has_pairs = method_for(settings, work.classes).learns_from_pairs
    usual = 10 + _pairs(settings, work) * (not has_pairs)
    return (work.pace * usual + _importance(settings, work)) * work.is_on_spark


def shuffled_rows(columns: int) -> int:
    """Return the number of test rows on which each of so many columns is shuffled."""
    return min(max(30_000 // columns, 100), 3_000)


def _importance(settings: Settings, work: Workload) -> float:
    a_row = sum(_member(name, settings, work).a_held_row for name in _fitted(settings, work))
    served = (work.features + work.cores) * min(shuffled_rows(work.features), work.test)
    return served * (a_row + work.pace * _a_look_up(settings, work)) / work.cores


class _Member(NamedTuple):
    """Hold the seconds of one member's fits, in the three waves in which they run."""

    search: list[float]
    folds: list[float]
    refit: list[float]
    a_train_row: float  # to predict it
    a_held_row: float


def _fitted(settings: Settings, work: Workload) -> list[str]:
    return [name for name in work.probes if name in (*settings.built_in, *settings.pool.regressors)]


def _pool(settings: Settings, work: Workload) -> float:
    """Count every fit and every prediction of the members. Each wave waits for the one before."""
    members = [_member(name, settings, work) for name in _fitted(settings, work)]
    a_task = work.pace * _A_TASK * work.is_on_spark
    fitting = sum(
        work.wall_seconds([a_task + fit for each in members for fit in getattr(each, wave)])
        for wave in ("search", "folds", "refit")
    )
    train = work.train + min(work.train, settings.split.pool_rows)
    scoring = sum(train * each.a_train_row + work.held * each.a_held_row for each in members)
    weighed = min(work.validation, caps.WEIGHED_ROWS) + 2 * caps.PROBE_ROWS
    on_driver = weighed * sum(each.a_held_row for each in members)
    streaming = settings.is_large(work.train) * work.pace * _streaming(work)
    others = _own_boosting(settings, work) + _outlook(settings, work)
    return fitting + scoring / work.cores + on_driver + streaming + others


def _streaming(work: Workload) -> float:
    """Count the shuffle of a large table into shards, and the quick models that screen it."""
    return 5 + 0.1 * work.cells(work.train) + 1.5 * work.cells(min(work.train, caps.SCREENING_ROWS))


def _outlook(settings: Settings, work: Workload) -> float:
    """Count the quick models that forecast from earlier origins, under --time."""
    if not (settings.data.time and settings.built_in):
        return 0
    an_option = 1.2 * work.cells(min(work.train, caps.ORIGIN_ROWS)) * max(len(work.classes) / 3, 1)
    return work.pace * (3 * work.is_on_spark + an_option * (2.5 + 4 / min(work.cores, 4)))


def _member(name: str, settings: Settings, work: Workload) -> _Member:
    pool, (cost, points, _) = settings.pool, work.probes[name]
    grids: Mapping[Any, Any] = pool.grids
    own, folds = work.train if pool.cross_fit else work.pool, pool.folds
    folds = FOLDS if settings.is_large(work.train) else folds
    rows = min(own, settings.split.pool_rows)
    fit, predict = cost.seconds(rows * (1 - 1 / folds) if pool.cross_fit else rows, pool.effort)

    fits = 1 + _has_second_setting(name, settings, rows)
    points = len(ParameterGrid(grids[name])) if name in grids else points
    searched = min(folds, math.ceil(caps.GRID_ROWS * folds / max(rows, 1)))
    search = [fit] * (points > 1) * 2 * points * searched
    fit, predict = fits * fit, fits * predict
    if not pool.cross_fit:
        return _Member(search, [fit], [], predict, predict)
    if settings.is_large(work.train) and name in STRONG and not pool.published:
        shares = 1 / FOLDS, 1, 1 + work.held / own
        fold, whole, refit = (_on_stream(name, share, settings, work) for share in shares)
        first = [whole.fit, *[fold.fit] * FOLDS]
        return _Member(search, first, [refit.fit], fold.predict, whole.predict)
    refit = cost.seconds(rows * (1 + work.held / own), pool.effort)
    return _Member(
        search, [fit] * folds, [_LONGER_REFIT * fits * refit.fit], predict, folds * predict
    )


def _has_second_setting(name: str, settings: Settings, rows: float) -> bool:
    pool = settings.pool
    is_as_built = name in settings.built_in and name not in pool.grids and not pool.published
    has_one = name == "catboost" or (name == "mlp" and rows * (1 - 1 / pool.folds) < SMALL_ROWS)
    return is_as_built and has_one and pool.effort > LEAST_EFFORT


def _on_stream(name: str, share: float, settings: Settings, work: Workload) -> Seconds:
    """Foresee a strong member's fit on this multiple of the train rows that it may use."""
    rows, effort = share * min(work.train, settings.pool.max_rows or math.inf), settings.pool.effort
    fit, predict = strong_members.seconds(name, rows, effort, work.features, len(work.classes))
    return Seconds(work.pace * fit, work.pace * predict)


def _own_boosting(settings: Settings, work: Workload) -> float:
    """Count the fit of `tuned_boosting`, where the pool does not already hold it."""
    task = method_for(settings, work.classes).task
    if pool_will_do(settings, work.train) or "tuned_boosting" not in baseline_names(settings, task):
        return 0
    if settings.is_large(work.train):
        whole = _on_stream("gradient_boosting", 1, settings, work)
        own = whole.fit + work.held * whole.predict / work.cores
        return own * ("gradient_boosting" not in settings.built_in)
    rows = work.pool + min(work.train, settings.evaluate.max_rows)
    probed = [
        work.probes[name].cost.seconds(rows, 1).fit for name in BOOSTED if name in work.probes
    ]
    seconds = max(probed, default=work.pace * (10 + 12 * work.cells(rows)))
    return seconds * (0.6 if settings.has_both_boosted else 1.6)


def _train(method: Method, work: Workload) -> float:
    if method.settings.is_large(work.train) and method.sees_predictions:
        return _train_on_all_rows(method, work)
    asked = method.settings.train
    cells = work.cells(min(work.train, asked.max_rows))
    seconds = 1 + 0.6 * cells
    if asked.anchor and method.settings.method != "paper":
        # Without the predictions in sight, it also imitates every member.
        trees = (2 + 1.5 * work.cells(min(work.train, asked.max_rows, 120_000))) / 400
        models = max(len(work.classes) / 3, 1) * (1 if method.sees_predictions else 5)
        seconds += asked.anchor_rounds * trees * models
    if method.learns_from_pairs:
        pairs = _pair_count(method.settings, work)
        steps = max(training_settings(method).min_steps, asked.epochs * pairs / 256)
        return seconds + 6 + steps * (0.002 + 3e-5 * work.features) + 0.3 * work.cells(pairs)
    if not space_weights(method).learnt:
        return seconds
    steps = training_on(method, work.train).min_steps
    encoders = asked.encoders * (1 + (not work.classes) + bool(method.settings.data.time))
    a_round = 0.7 * work.is_on_spark + encoders * (0.15 + 0.06 * cells)
    a_step = (0.02 + 1.4e-4 * work.features) * math.ceil(encoders / min(work.cores, 2))
    return seconds + 4 + 0.3 * cells + min(steps / 80, 10) * a_round + steps * a_step


def _train_on_all_rows(method: Method, work: Workload) -> float:
    """Count the encoder of a large table. Each round embeds and indexes every row."""
    sampling = 2 + 0.04 * work.cells(work.train) / work.cores
    if not space_weights(method).learnt:
        return sampling
    rows = min(work.train, method.settings.index.max_rows, caps.NEIGHBOUR_CELLS // work.features)
    steps = large_tables.training_on(method, rows).min_steps
    a_round = 0.085 * work.cells(rows)
    return 2 * sampling + a_round * steps / 100 + steps * (0.008 + 3e-4 * work.features)


def _baselines(method: Method, work: Workload) -> float:
    names = set(baseline_names(method.settings, method.task)) - {"tuned_boosting", "average"}
    cells = work.cells(min(work.train, method.settings.evaluate.forest_rows))
    return len(names) * (3 + 30 * cells / work.cores)


def _serving(settings: Settings, work: Workload) -> float:
    """Count what `score` and `index` spend on every row, and the look-ups of held-out rows."""
    indexed = min(work.train, settings.index.max_rows)
    a_look_up = _a_look_up(settings, work)
    shared = 0.9 * work.cells(work.train) * work.is_on_spark + 2 * work.test * a_look_up
    on_driver = 2 * min(work.validation, caps.VALIDATION_ROWS) * a_look_up + 2.5e-5 * indexed
    return 20 * work.is_on_spark + on_driver + shared / work.cores


def _a_look_up(settings: Settings, work: Workload) -> float:
    indexed = min(work.train, settings.index.max_rows)
    compared = indexed if indexed <= settings.index.exact_rows else 0
    return 1e-4 + 5e-9 * compared + 1e-6 * work.features


def _pairs(settings: Settings, work: Workload) -> float:
    shared = 0.2 * work.cells(_pair_count(settings, work)) + 5e-6 * work.train
    return 6 + shared / work.cores


def _pair_count(settings: Settings, work: Workload) -> float:
    is_learnt = method_for(settings, work.classes).learns_from_pairs
    rows = work.train if is_learnt else min(work.train, caps.SHOWN_PAIR_ROWS)
    return min(settings.pairs.count, settings.pairs.per_row * rows)
