"""Fit the baselines on train rows, keep them for the model, and record their test answers."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from personas import caps
from personas.config import Settings
from personas.engine import Table, as_batch
from personas.ensemble.baselines import baseline_names, fit_baselines
from personas.ensemble.decision import Baseline
from personas.ensemble.tuned_boosting import Refitted, pool_will_do
from personas.ingest.schema import plain
from personas.methods import method_for
from personas.methods.deciding import baseline_answers
from personas.pool.built_in import BOOSTED, REGRESSORS
from personas.pool.candidates import Candidate
from personas.pool.in_time.outlook import Outlook
from personas.pool.large.stream import HELD
from personas.tasks.answers import Pick
from personas.training.context import Context, Facts
from personas.training.pool_rows import drawn_rows, row_stream
from personas.training.training_rows import RunData

_BOOSTER = "gradient_boosting"


def resolved(settings: Settings) -> Facts:
    return {"evaluate.rivals": baseline_names(settings, method_for(settings).task)}


def perform(context: Context) -> Facts:
    data, settings = RunData(context), context.settings
    baselines: dict[str, Baseline] = {}
    names = baseline_names(settings, data.task)
    better = _better_boosted_member(data) if "tuned_boosting" in names else None
    member = better if pool_will_do(settings, context.rows_in("train")) else None
    if context.is_large and "tuned_boosting" in names:
        is_in_pool = _BOOSTER in settings.built_in and _BOOSTER in context.algorithms
        member = _BOOSTER if is_in_pool and not settings.pool.published else None
        baselines = {} if member else {"tuned_boosting": _boosted_on_all_rows(context)}
    if names := [name for name in names if name != "tuned_boosting" or not (member or baselines)]:
        train, pool = data.sample(settings.evaluate.max_rows), context.run.part("pool_rows").get()
        single_best = data.task.single_best(data.reference)
        outlook = context.run.part("pool").get().outlook
        own = pool[:0] if settings.pool.cross_fit else pool
        baselines |= fit_baselines(
            names, data, train, own, single_best, settings, data.task, better, outlook
        )
        is_tried = better and settings.data.time and not context.is_large
        if better and is_tried and _member_is_better(better, baselines, data):
            member = better
            del baselines["tuned_boosting"]
    context.write_table("rivals", _answers(data, baselines, member))
    context.write_part("rivals", baselines)
    return {}


def _boosted_on_all_rows(context: Context) -> Refitted:
    """Fit what would be the pool's `gradient_boosting`, for a pool that lacks it."""
    (sample, _), task = drawn_rows(context, ["train"], caps.SMALL_TABLE_ROWS), context.method.task
    held, _ = drawn_rows(context, ["validation"], caps.LARGE_STOPPING_ROWS)
    booster = Candidate(_BOOSTER, {}, REGRESSORS[_BOOSTER]).on(
        row_stream(context, sample, Outlook())
    )
    fit = partial(booster.without(HELD).fit, task=task, held=held)
    return Refitted(context.scratch.parallel_map(fit, [sample], is_isolated=True)[0].model)


def _better_boosted_member(data: RunData) -> str | None:
    """Name it, provided that the pool has both."""
    names = data.context.algorithms
    if not (data.context.settings.has_both_boosted and set(BOOSTED) <= set(names)):
        return None
    errors = dict(zip(names, data.reference.errors_in_use(), strict=True))
    return min(BOOSTED, key=errors.__getitem__)


def _member_is_better(member: str, baselines: dict[str, Baseline], data: RunData) -> bool:
    """Tell whether the pool's boosted member beats the baseline's own fit on validation rows.

    One stretch of time can stop a fit too early, and then the mean of the folds does better.
    """
    rows = data.tuning
    refitted = baselines["tuned_boosting"].answer(rows.features, rows.predictions).on(rows)
    own = rows.errors[:, data.context.algorithms.index(member)]
    return bool(rows.mean(own) < rows.mean(refitted.losses(rows, data.task)))


def _answers(data: RunData, baselines: dict[str, Baseline], member: str | None) -> Table:
    """Return one column for each baseline, with the algorithm that it picks or what it predicts.

    The pool's `member` may stand for `tuned_boosting`.
    """
    test, names = data.context.table_to_map("errors", "test"), np.array(data.context.algorithms)
    shared, task = data.context.scratch.share(baselines), data.task

    def answer(batch: pa.Table) -> dict[str, Any]:
        answers = baseline_answers(shared.get(), task.examples_in(batch)).items()
        found = {n: names[a.algorithm] if isinstance(a, Pick) else a.values for n, a in answers}
        if member:
            found["tuned_boosting"] = plain(batch["predictions"]).field(member)
        return {"row_id": batch["row_id"], **found}

    example = as_batch(answer(data.context.table("errors", "test").lowest(1).collect()))
    return test.map(answer, dict(zip(example.column_names, example.schema.types, strict=True)))
