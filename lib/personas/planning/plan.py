"""Choose the settings that fit a time limit.

The plan starts from the least that gives a model, and takes each step of a ladder for which there
is time. It changes only settings that the user has left at their defaults.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from personas import caps
from personas.config import Settings
from personas.errors import SettingsError
from personas.methods import large_tables, method_for
from personas.methods.method import training_settings
from personas.methods.neighbour_learning import training_on
from personas.planning import forecast
from personas.planning.forecast import Workload

Step = dict[str, Any]  # settings by their dotted keys, and the two keys below

_WITH = "with "  # and an algorithm's name
_REPORT = "report"  # time is kept for it
_FIRST = "gradient_boosting"  # the best for its cost
_SLOW = ("catboost", "mlp")
_NO_ENCODER = {"learnt": 0, "anchor": 0, "features": 1}
# Every test row measures its distance to all rows of a small index, so that must be very small.
_LEAST_WHEN_LARGE = {"pool.max_rows": caps.SMALL_TABLE_ROWS, "index.max_rows": 5_000}
_GRIDS = {"catboost": {"depth": [4, 6, 8]}, "gradient_boosting": {"colsample_bytree": [0.4, 0.8]}}
_CUTS = {
    "pool.effort": "the members' rounds beyond {:.0%} of the usual limit",
    "pool.max_rows": "the members' rows beyond {:,}",
    "pool.folds": "the folds beyond {}",
    "split.pool_rows": "the pool's rows beyond {:,}",
    "train.anchor": "the base model's trees",
    "train.space": "the encoder",
    "train.min_steps": "the encoder's steps beyond {:,}",
    "train.max_rows": "the training rows beyond {:,}",
    "index.max_rows": "the indexed rows beyond {:,}",
    "pairs.count": "the pairs beyond {:,}",
    "evaluate.rivals": "the baselines",
}


@dataclass(frozen=True)
class Plan:
    overrides: dict[str, Any]
    left_out: list[str]  # in words
    verdict_seconds: float  # if no member stops early
    report_seconds: float


def plan(settings: Settings, work: Workload, seconds: float) -> Plan:
    """Return the most useful plan that fits into `seconds`, or else the smallest."""
    usual, given = Settings().leaves(), settings.leaves()

    def permitted(step: Step) -> Step:
        return {key: value for key, value in step.items() if given.get(key) == usual.get(key)}

    def cost(choice: Step) -> float:
        planned = settings.overridden(_overrides(settings, choice))
        report = forecast.to_report(planned, work) * choice[_REPORT]
        return forecast.to_verdict(planned, work) + report

    chosen = permitted(_least(settings, work))
    ladder = _up_to_usual_when_large if settings.is_large(work.train) else _up_to_usual
    for step in map(permitted, ladder(settings, work)):
        if cost(chosen | step) <= max(seconds, cost(chosen)):
            chosen |= step
    if not (left_out := _left_out(settings, chosen)):
        for step in map(permitted, _beyond_usual(settings, work)):
            if cost(chosen) < cost(chosen | step) <= seconds:
                chosen |= step
    planned = settings.overridden(overrides := _overrides(settings, chosen))
    times = forecast.to_verdict(planned, work), forecast.to_report(planned, work)
    return Plan(overrides, left_out, *times)


def too_short(limit: float, least: float) -> SettingsError:
    """Return the error that refuses a time limit.

    The limit that it names has some room, so that it is taken although the pace varies.
    """
    return SettingsError(
        f"a time limit of {limit:g} s is too short for any model here; "
        f"give at least {5 * math.ceil(1.15 * least / 5)} s"
    )


def remark(limit: float, left_out: list[str]) -> str:
    """Word what a verdict adds about its time limit."""
    return f"The time limit of {limit:,g} s left out {'; '.join(left_out) or 'nothing'}."


def _least(settings: Settings, work: Workload) -> Step:
    """Keep two algorithms, counting those that come fitted."""
    names = list(work.probes)
    given = len(settings.pool.regressors) + len(settings.built_in) - len(names)
    needed = max(2 - given - len(settings.data.predictions), _FIRST in names)
    kept = sorted(names, key=lambda name: (name != _FIRST, _fit_seconds(work, name)))[:needed]
    learns_from_pairs = method_for(settings, work.classes).learns_from_pairs
    return {
        **{_WITH + name: name in kept for name in names},
        **({} if learns_from_pairs else {"train.space": _NO_ENCODER}),
        _REPORT: False,
        "pool.effort": 0.04,
        "pool.folds": 3,
        "split.pool_rows": 5_000,
        "train.anchor": False,
        "train.min_steps": _usual_steps(settings, work) // 4,
        "train.max_rows": 20_000,
        "index.max_rows": 20_000,
        "pairs.count": 50_000,
        "evaluate.rivals": [],
        **(_LEAST_WHEN_LARGE if settings.is_large(work.train) else {}),
    }


def _up_to_usual(settings: Settings, work: Workload) -> Iterator[Step]:
    """Yield the steps from the least to the default, the most useful for its cost first."""
    adding = partial(_adding, work)
    yield from ({"pool.effort": 0.1}, {"split.pool_rows": 15_000})
    yield from adding(*settings.pool.regressors)
    yield from _restored("split.pool_rows", "train.space")
    yield from ({"train.max_rows": 80_000}, *_restored("index.max_rows"))
    yield from (*adding("catboost"), {"pool.effort": 0.25})
    yield from adding(*(name for name in settings.built_in if name not in _SLOW))
    yield from _restored("train.anchor")
    yield from ({"train.min_steps": _usual_steps(settings, work) // 2}, {"pairs.count": 400_000})
    yield from (*adding("mlp"), {_REPORT: True}, {"pool.effort": 0.5})
    yield from _restored("train.min_steps", "train.max_rows", "pool.folds", "pool.effort")
    yield from _restored("evaluate.rivals", "pairs.count")


def _up_to_usual_when_large(settings: Settings, work: Workload) -> Iterator[Step]:
    """Yield those steps for a large table, where rows and passes pay more than anything else."""
    adding = partial(_adding, work)
    yield from ({"pool.effort": 0.1}, {"split.pool_rows": 15_000})
    yield from adding(*settings.pool.regressors)
    yield from (*_doubling("pool.max_rows", work), {"pool.effort": 0.25})
    yield from adding("mlp")
    (encoder,) = _restored("train.space")  # without which a larger index is of no use
    yield from (encoder | rows for rows in _doubling("index.max_rows", work))
    yield from ({"train.min_steps": _usual_steps(settings, work) // 2}, {"pool.effort": 0.4})
    yield from ({"pool.effort": 0.6}, {"pool.effort": 0.8})
    yield from _restored("pool.effort", "train.min_steps")
    yield from _restored("evaluate.rivals", "train.anchor", "train.max_rows", "pool.folds")
    yield from adding(*(name for name in settings.built_in if name not in _SLOW))
    yield from (*_restored("split.pool_rows"), {_REPORT: True}, *adding("catboost"))
    yield from _restored("pairs.count")


def _beyond_usual(settings: Settings, work: Workload) -> Iterator[Step]:
    more_steps = {"train.min_steps": 2 * _usual_steps(settings, work)}
    if settings.is_large(work.train):
        yield from ({"pool.effort": 2}, more_steps, {"pool.effort": 4})
        return
    if settings.pool.cross_fit:
        yield {"pool.folds": 10}
    yield more_steps
    yield {"pool.grids": {name: _GRIDS[name] for name in _GRIDS if name in settings.built_in}}
    yield {"train.encoders": 2}


def _restored(*keys: str) -> list[Step]:
    """Return a step for each of these settings, which gives it its default."""
    return [{key: Settings().leaves()[key]} for key in keys]


def _adding(work: Workload, *wanted: str) -> list[Step]:
    """Return a step for each of these algorithms, the quickest first."""
    names = sorted(work.probes.keys() & wanted, key=lambda name: _fit_seconds(work, name))
    return [{_WITH + name: True} for name in names]


def _doubling(key: str, work: Workload) -> Iterator[Step]:
    """Yield steps that double a cap on rows, up to its default."""
    rows, most = caps.SMALL_TABLE_ROWS, min(work.train, Settings().leaves()[key] or math.inf)
    while (rows := 2 * rows) < most:
        yield {key: rows}
    yield from _restored(key)


def _overrides(settings: Settings, choice: Step) -> dict[str, Any]:
    """Turn a choice into the settings that differ from the user's."""
    given, dropped = settings.leaves(), _dropped(choice)
    found = {key: value for key, value in choice.items() if given.get(key, value) != value}
    if dropped:
        own = given["pool.regressors"]
        found["pool.algorithms"] = [name for name in settings.built_in if name not in dropped]
        found["pool.regressors"] = {name: own[name] for name in own if name not in dropped}
    return found


def _left_out(settings: Settings, choice: Step) -> list[str]:
    cuts = _overrides(settings, choice)
    if "train.space" in cuts:
        cuts.pop("train.min_steps", None)
    if not method_for(settings).learns_from_pairs:  # then they only illustrate the report
        cuts.pop("pairs.count", None)
    words = [text.format(cuts[key]) for key, text in _CUTS.items() if key in cuts]
    return [", ".join(dropped), *words] if (dropped := _dropped(choice)) else words


def _dropped(choice: Step) -> list[str]:
    return [key.removeprefix(_WITH) for key in choice if key.startswith(_WITH) and not choice[key]]


def _fit_seconds(work: Workload, name: str) -> float:
    return work.probes[name].cost.seconds(work.pool or work.train, 1).fit


def _usual_steps(settings: Settings, work: Workload) -> int:
    method = method_for(settings, work.classes)
    if method.learns_from_pairs:
        return training_settings(method).min_steps
    is_on_all_rows = settings.is_large(work.train) and method.sees_predictions
    return (large_tables.training_on if is_on_all_rows else training_on)(
        method, work.train
    ).min_steps
