"""Fit the baselines on train rows, keep them for the model, and record their test answers."""

from typing import Any

import numpy as np
import pyarrow as pa

from personas.config import Settings
from personas.engine import Table, as_batch
from personas.ensemble.baselines import baseline_names, fit_baselines
from personas.ensemble.decision import Baseline
from personas.ensemble.tuned_boosting import pool_will_do
from personas.ingest.schema import plain
from personas.methods import method_for
from personas.methods.deciding import baseline_answers
from personas.pool.built_in import BOOSTED
from personas.tasks.answers import Pick
from personas.training.context import Context, Facts
from personas.training.training_rows import RunData


def resolved(settings: Settings) -> Facts:
    return {"evaluate.rivals": baseline_names(settings, method_for(settings).task)}


def perform(context: Context) -> Facts:
    data, settings, baselines = RunData(context), context.settings, {}
    names = baseline_names(settings, data.task)
    better = _better_boosted_member(data) if "tuned_boosting" in names else None
    member = better if pool_will_do(settings, context.rows_in("train")) else None
    if names := [name for name in names if not (member and name == "tuned_boosting")]:
        train, pool = data.sample(settings.evaluate.max_rows), context.run.part("pool_rows").get()
        single_best = data.task.single_best(data.reference)
        own = pool[:0] if settings.pool.cross_fit else pool
        baselines = fit_baselines(names, data, train, own, single_best, settings, data.task, better)
        if better and settings.data.time and _member_is_better(better, baselines, data):
            member = better
            del baselines["tuned_boosting"]
    context.write_table("rivals", _answers(data, baselines, member))
    context.write_part("rivals", baselines)
    return {}


def _better_boosted_member(data: RunData) -> str | None:
    """Name it, provided that the pool has both."""
    names = data.context.algorithms
    if not (data.context.settings.has_both_boosted and set(BOOSTED) <= set(names)):
        return None
    errors = dict(zip(names, data.reference.errors_in_use(), strict=True))
    return min(BOOSTED, key=errors.__getitem__)


def _member_is_better(member: str, baselines: dict[str, Baseline], data: RunData) -> bool:
    """One stretch of time can stop a fit too early, and then the mean of the folds does better."""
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
