"""Record every algorithm's prediction and error on every row that it has not seen."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.engine import Table
from personas.features.rows import by_algorithm
from personas.pool.scoring import GapFiller, Scorer
from personas.stages.normalize import label_range
from personas.tasks.examples import has_answer
from personas.tasks.splits import SPLITS
from personas.tasks.task import Regression, Task
from personas.training import gaps
from personas.training.context import Context, Facts

log = logging.getLogger(__name__)

_SUSPECT_SHARE_OF_NEXT = 0.5
_SUSPECT_SHARE_OF_WORST = 1e-3
_COLUMNS = (
    *("row_id", "split", "label", "predictions", "errors", "features"),
    *("unit", "block", "class_number", "weight"),
)


def perform(context: Context) -> Facts:
    pool, task, scored_splits = context.run.part("pool"), context.method.task, SPLITS[1:]
    scorer = Scorer(pool, context.run.part("fold_pools"), task, gaps=_gap_filler(context))
    if isinstance(task, Regression):
        scorer = replace(scorer, label_range=label_range(context.table("rows", "train")))

    def scored(*splits: str) -> Table:
        rows = context.table_to_map("rows", *splits).drop("content", "segments")
        return rows.apply(scorer, rows.drop("row_id", "weight").columns, scorer.types)

    if not task.has_predictions:
        worst = scored("train").totals(worst=("max", "worst"))["worst"]
        scorer = replace(scorer, worst_regret=worst or 1.0)
    context.write_table("errors", scored(*scored_splits).where("worst", "!=", None).only(*_COLUMNS))

    expected = context.rows_in(*scored_splits)
    if not (given := pool.get().fitted_elsewhere):
        return {"rows": expected}
    facts = _review(context.table("errors"), context.algorithms, given, task, bool(scorer.gaps))
    if lost := expected - facts["rows"]:
        log.warning(f"Left out {lost:,} rows for which no model has a prediction")
    return facts | {"rows_without_predictions": lost}


def _gap_filler(context: Context) -> GapFiller | None:
    if not (not_run := gaps.learnt(context)):
        return None
    context.write_part("gaps", not_run)
    if not_run.is_foretold:
        log.warning(
            "The features foretell which algorithms were run, so the gaps are not random and "
            "their chances are estimated. If you know them, give --propensity"
        )
    inputs, sign = context.inputs, -1 if context.settings.data.scores else 1
    slot = inputs.propensity and inputs.table.column(inputs.propensity).slot
    return GapFiller(context.scratch.share(not_run), slot, sign)


def _review(
    errors: Table, names: list[str], given: list[str], task: Task, has_gaps: bool
) -> dict[str, Any]:
    """Count the gaps in what the user brought, and warn of predictions that look too good."""

    def answered(batch: pa.Table) -> dict[str, Any]:
        has = has_answer(by_algorithm(batch["predictions"]), axes=2)
        missed = np.where(has, by_algorithm(batch["errors"]), 0)
        return {"rows": [len(batch)], "answers": has.sum(0)[None], "errors": missed.sum(0)[None]}

    types = {"rows": pa.int64(), "answers": pa.list_(pa.int64()), "errors": pa.list_(pa.float64())}
    sums = errors.select("predictions", "errors").map(answered, types).collect().to_pandas().sum()
    rows, costs = int(sums["rows"]), not task.has_predictions
    counts = pd.Series(sums["answers"], names)
    missing = {name: rows - int(count) for name, count in counts.items() if count < rows}
    for name, count in () if has_gaps else missing.items():
        log.warning(f"{name} has no {'result' if costs else 'prediction'} for {count:,} rows")

    mean = pd.Series(sums["errors"], names) / counts
    suspects = [
        name
        for name in ([] if costs else given)
        if mean[name] <= _SUSPECT_SHARE_OF_WORST * mean.max()
        or mean[name] < _SUSPECT_SHARE_OF_NEXT * mean.drop(name).min()
    ]
    if given and not costs:
        log.info("Your predictions must be out of sample: no model may have seen these rows")
    for name in suspects:
        log.warning(
            f"{name} looks too good to be out of sample: its {task.heading} is {mean[name]:.4g}, "
            f"and the best of the others' is {mean.drop(name).min():.4g}. If it has seen these "
            "rows, leave it out"
        )
    return {"rows": rows, "missing": missing, "too_good": suspects}
