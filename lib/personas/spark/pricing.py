"""A performance table's costs: learn to predict them, and trace what each budget buys."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from personas.analysis import frontier
from personas.errors import InputError
from personas.selection.budget import Budgeting
from personas.selection.predictor import Predictor
from personas.selection.selector import Selector
from personas.spark import samples
from personas.spark.context import Context
from personas.spark.frames import matrix, weight_column
from personas.tasks.not_run import NotRun

_MOST_ROWS, _USUAL_ROWS = 50_000, 5_000


@dataclass(frozen=True)
class _Rows:
    features: np.ndarray
    scores: np.ndarray
    costs: np.ndarray
    weight: np.ndarray
    block: np.ndarray


def with_budgeting(selector: Selector, context: Context) -> Selector:
    settings = context.settings
    if not (settings.data.scores and (context.inputs.prices or settings.select.costs)):
        return selector
    rule = selector.policy.pick or context.method.neighbour_rules(selector.space)[0]
    train = _rows(context, "train")
    budgeting = Budgeting(rule, train.costs[0])
    if context.inputs.prices:
        if (faults := (train.costs < 0).any(axis=0) | np.isnan(train.costs).all(axis=0)).any():
            name = context.inputs.prices[faults.argmax()]
            raise InputError(f"the cost {name!r} is negative in places, or always empty")
        budgeting = Budgeting.fit(rule, train.features, train.costs)
    usual = replace(selector, budgeting=budgeting).offers(
        _rows(context, "validation").features[:_USUAL_ROWS]
    )
    return replace(selector, budgeting=replace(budgeting, usual=usual))


def traced(context: Context, predictor: Predictor, names: list[str]) -> tuple[pd.DataFrame, str]:
    """The `frontier` table, and a sentence on what it saves. An absent cost is as predicted."""
    test, selector = _rows(context, "test"), predictor.selector
    offers, scores = selector.offers(test.features), test.scores
    if context.settings.data.absent == "not_run":
        scores = NotRun.of(scores).filled(scores)
    scores = np.nan_to_num(scores, nan=np.nanmin(scores))
    costs = np.where(np.isfinite(test.costs), test.costs, offers.costs)
    outcomes = frontier.Outcomes(scores, costs, test.weight, test.block)
    return frontier.trace(
        offers, outcomes, names, selector.policy.standing[0], context.settings.seed
    )


def _rows(context: Context, split: str) -> _Rows:
    inputs, rows = context.inputs, samples.in_split(context.table("rows"), split)
    scores, costs = (
        [F.col("raw")[inputs.table.column(name).slot] for name in each]
        for each in (inputs.answers, inputs.prices)
    )
    costs = costs or [F.lit(float(context.settings.select.costs[name])) for name in inputs.answers]
    arrays = F.array(*scores).alias("scores"), F.array(*costs).alias("costs")
    chosen = rows.select(
        "row_id", "features", *arrays, weight_column(rows).alias("weight"), "block"
    )
    table = samples.sample(chosen, _MOST_ROWS, len(inputs.encoding.features))
    features, *results = (matrix(table[name]) for name in ("features", "scores", "costs"))
    finite = [np.where(np.isfinite(each), each, np.nan) for each in results]
    return _Rows(
        features, finite[0], finite[1], table["weight"].to_numpy(), table["block"].to_numpy()
    )
