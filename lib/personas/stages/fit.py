"""Fit and weigh the pool of algorithms, with one Spark task for each fit."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from personas import caps, gpu
from personas.config import Settings
from personas.ensemble.weights import ensemble_weights
from personas.errors import InputError
from personas.pool import members
from personas.pool.candidates import Candidate, Figures
from personas.pool.fitting import Failure, FittedMember, PoolFitter, attempt
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.pool.order import broken_order
from personas.pool.pool import Pool
from personas.store import custom_models
from personas.tasks.examples import Examples
from personas.training import reuse
from personas.training.context import Context, Facts
from personas.training.outlook import chosen_outlook, described
from personas.training.pool_rows import drawn_rows, every_row, pool_rows, row_stream

log = logging.getLogger(__name__)

_COLUMNS = ["algorithm", "loss", "r2", "mae", "weight", "microseconds", "parameters"]


def resolved(settings: Settings) -> Facts:
    code = {f"code of {name}": each for name, each in reuse.code_digests(settings.pool).items()}
    return {"pool.algorithms": list(members.built_in(settings))} | code


def also_after(settings: Settings) -> tuple[str, ...]:
    return ("plan",) if settings.time_limit else ()


def fitter(context: Context) -> PoolFitter:
    def run(fit: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
        work = partial(gpu.lent_to_task, context.settings.device, fit)
        return context.scratch.parallel_map(work, parts, is_isolated=True)

    return PoolFitter(context.method.task, run)


def perform(context: Context) -> Facts:
    settings = context.settings.pool
    fits = fitter(context)
    custom = custom_models.stored(context.run)
    rows, raw = pool_rows(context)
    grid = members.to_fit(context.settings, custom, context.run.part("decoder").get())
    outlook, measured_until = chosen_outlook(context)
    fitted, fingerprints = _fit(context, fits, grid, rows, outlook)

    probe = drawn_rows(context, ["train"], caps.PROBE_ROWS)
    given = members.fitted_elsewhere(context.settings, custom, context.inputs)
    figures = {name: each.figures for name, each in fitted.items()} | _tried(given, *probe, fits)
    for name, column in _out_of_order(context, fitted, given, figures, *probe).items():
        fits.failures[name] = f"Order: its predictions go the wrong way as {column!r} rises"
        del figures[name]
    fitted = {name: each for name, each in fitted.items() if name in figures}
    given = {name: model for name, model in given.items() if name in figures}
    fits.warn_of_failures(figures)
    if len(figures) < 2:
        causes = "; ".join(f"{name}: {cause}" for name, cause in fits.failures.items())
        raise InputError(f"fewer than two algorithms work ({causes or 'only one is given'})")

    def pool_of(models: Iterable[Any], until: float = measured_until) -> Pool:
        own = dict(zip(fitted, models, strict=True))
        return Pool(own | given).with_level(outlook.until(until).level)

    pool = pool_of(each.measured for each in fitted.values())
    served = pool_of((each.model for each in fitted.values()), until=np.inf)
    fold_pools = []
    if settings.cross_fit and fitted:
        by_fold = zip(*(each.fold_models for each in fitted.values()), strict=True)
        without = dict(zip(np.unique(rows.fold), map(pool_of, by_fold), strict=True))
        fold_pools = [without.get(fold, pool) for fold in range(context.folds)]
    if fits.task.has_predictions:
        out_of_fold = (rows, _out_of_fold(fitted, given, rows, raw)) if fold_pools else None
        pool = replace(pool, weights=_weights(context, pool, out_of_fold))

    parameters = {name: fitted[name].parameters if name in fitted else {} for name in pool.names}
    times = served.microseconds_a_row(probe[0].features, probe[1])
    summary = pd.DataFrame(figures.values()).assign(
        algorithm=pool.names,
        weight=pool.shares,
        microseconds=list(times.values()),
        parameters=list(map(json.dumps, parameters.values())),
    )
    context.write_table("regressors", summary[_COLUMNS])
    context.write_part("pool_rows", rows)
    context.write_part("pool", pool)
    context.write_part("fold_pools", fold_pools)
    reuse.keep_out_of_fold(context, fitted)
    if fold_pools or outlook.level:
        context.write_part("refitted_pool", replace(served, weights=pool.weights))
    return {
        "regressors": len(figures),
        "parameters": parameters,
        "fingerprints": {name: fingerprints.get(name, name) for name in pool.names},
        "microseconds": times,
        **({"outlook": described(outlook, context.inputs.encoding)} if outlook.level else {}),
        "left_out": {name: cause for name, cause in fits.failures.items() if name not in figures},
    }


def _fit(
    context: Context, fits: PoolFitter, grid: list[Candidate], rows: PoolRows, outlook: Outlook
) -> tuple[dict[str, FittedMember], dict[str, str]]:
    """Fit the members that have changed. Return all that work, and their fingerprints."""
    settings = context.settings.pool
    if not grid:
        return {}, reuse.fingerprints(context, outlook)
    folds = np.unique(rows.fold).tolist()
    if not settings.cross_fit:
        others = drawn_rows(context, ["train"], caps.STOPPING_ROWS)[0]
        fit = partial(fits.fit_once, held=others)
    elif context.is_large:
        fit = partial(
            _fit_large, context, fits, outlook, final=(others := every_row(context, rows))
        )
    else:
        fit = partial(fits.fit, folds=folds, final=(others := every_row(context, rows)))
    fingerprints = reuse.fingerprints(context, outlook, rows, others)
    fitted = reuse.unchanged_members(context, fingerprints, folds)
    if grid := [point.in_time(outlook) for point in grid if point.algorithm not in fitted]:
        names = ", ".join(dict.fromkeys(point.algorithm for point in grid))
        log.info(f"Fitting on {len(rows):,} rows: {names}")
        fitted |= fit(fits.search(grid, rows, context.folds), rows)
    return {name: fitted[name] for name in fingerprints if name in fitted}, fingerprints


def _fit_large(
    context: Context,
    fits: PoolFitter,
    outlook: Outlook,
    chosen: list[Candidate],
    rows: PoolRows,
    final: PoolRows,
) -> dict[str, FittedMember]:
    if strong := [each.algorithm for each in chosen if each.is_strong]:
        stream = row_stream(context, rows, outlook)
        shares = f", in {stream.share_count} shares" * (stream.share_count > 1)
        log.info(f"{', '.join(strong)}: these go on to all {stream.rows:,} rows{shares}")
        chosen = [each.on(stream) for each in chosen]
    validation, _ = drawn_rows(context, ["validation"], caps.WEIGHED_ROWS)
    return fits.fit_large(chosen, rows, validation, final, partial(_weighed, context, rows))


def _tried(
    given: dict[str, Any], rows: PoolRows, raw: pd.DataFrame, fits: PoolFitter
) -> dict[str, Figures]:
    """Return the figures of those fitted models and columns that work."""
    if not fits.task.has_predictions:
        return dict.fromkeys(given, Figures(np.nan))

    def figures(name: str) -> Figures:
        return Figures.of(rows, Pool(given).predict_one(name, rows.features, raw), fits.task)

    found = {name: attempt(figures, name) for name in given}
    fits.failures |= {name: each.cause for name, each in found.items() if isinstance(each, Failure)}
    return {name: each for name, each in found.items() if not isinstance(each, Failure)}


def _out_of_order(
    context: Context,
    fitted: dict[str, FittedMember],
    given: dict[str, Any],
    working: Iterable[str],
    rows: PoolRows,
    raw: pd.DataFrame,
) -> dict[str, str]:
    """Return, for each model of the user's that breaks an order, the column that shows it."""
    pool, encoding = (
        Pool({name: each.model for name, each in fitted.items()} | given),
        context.inputs.encoding,
    )
    own = (name for name in working if name not in context.settings.built_in)
    found = {name: broken_order(pool, name, encoding, rows.features, raw) for name in own}
    return {name: column for name, column in found.items() if column}


def _out_of_fold(
    fitted: dict[str, FittedMember], given: dict[str, Any], rows: PoolRows, raw: pd.DataFrame
) -> np.ndarray:
    others = (Pool(given).predict_one(name, rows.features, raw) for name in given)
    return np.stack([*(each.predictions for each in fitted.values()), *others], axis=1)


def _weights(
    context: Context, pool: Pool, out_of_fold: tuple[PoolRows, np.ndarray] | None
) -> np.ndarray:
    """Weigh the members on train and validation rows. Train rows may have `out_of_fold` answers."""

    def predicted(split: str) -> tuple[PoolRows, np.ndarray]:
        rows, raw = drawn_rows(context, [split], caps.WEIGHED_ROWS)
        return rows, pool.predict(rows.features, raw)

    (rows, predictions), (held, answers) = (
        out_of_fold or predicted("train"),
        predicted("validation"),
    )
    task = context.method.task
    return _weighed(context, rows, rows.scored(predictions, task), held.scored(answers, task))


def _weighed(context: Context, rows: PoolRows, train: Examples, validation: Examples) -> np.ndarray:
    """Return the members' weights. `train` has their answers for these `rows`.

    On a large table those come from models of half the rows, and so count only with --time.
    """
    if context.is_large and not context.settings.data.time:
        return ensemble_weights(validation, None, context.method.task)
    return ensemble_weights(train, validation, context.method.task, rows.period is not None)
