"""Learn to predict a performance table's costs, and trace what each budget buys."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from personas.errors import InputError
from personas.model.predictor import Predictor
from personas.model.selector import Selector
from personas.routing import frontier
from personas.routing.budget import Budgeting
from personas.spark.frames import matrix, raw_array, weight_column
from personas.spark.training import samples
from personas.spark.training.context import Context
from personas.tasks.not_run import NotRun

_MOST_ROWS, _USUAL_ROWS = 50_000, 5_000


def with_budgeting(selector: Selector, context: Context) -> Selector:
    settings = context.settings
    if not (settings.data.scores and (context.inputs.prices or settings.select.costs)):
        return selector
    rule = selector.policy.pick or context.method.neighbour_rules(selector.space)[0]
    if context.inputs.prices:
        features, train = _rows(context, "train")
        if (faults := (train.costs < 0).any(axis=0) | np.isnan(train.costs).all(axis=0)).any():
            name = context.inputs.prices[faults.argmax()]
            raise InputError(f"the cost {name!r} is negative in places, or always empty")
        budgeting = Budgeting.fit(rule, features, train.costs)
    else:
        budgeting = Budgeting(rule, np.array(_fixed_prices(context)))
    held, _ = _rows(context, "validation", _USUAL_ROWS)
    usual = replace(selector, budgeting=budgeting).offers(held)
    return replace(selector, budgeting=replace(budgeting, usual=usual))


def traced(context: Context, predictor: Predictor, names: list[str]) -> tuple[pd.DataFrame, str]:
    """Return the `frontier` table, and a sentence on what it saves.

    An absent cost is as predicted.
    """
    (features, test), selector = _rows(context, "test"), predictor.selector
    offers, scores = selector.offers(features), test.scores
    if context.settings.data.absent == "not_run":
        scores = NotRun.of(scores).filled(scores)
    scores = np.nan_to_num(scores, nan=np.nanmin(scores))
    costs = np.where(np.isfinite(test.costs), test.costs, offers.costs)
    outcomes = replace(test, scores=scores, costs=costs)
    return frontier.trace(
        offers, outcomes, names, selector.policy.overall_ranking[0], context.settings.seed
    )


def _fixed_prices(context: Context) -> list[float]:
    return [float(context.settings.select.costs[name]) for name in context.inputs.answers]


def _rows(
    context: Context, split: str, most: int = _MOST_ROWS
) -> tuple[np.ndarray, frontier.Outcomes]:
    """Return the features of some rows of a split, and each algorithm's scores and costs."""
    inputs, rows = context.inputs, samples.in_split(context.table("rows"), split)
    costs = (
        raw_array(inputs.table, inputs.prices)
        if inputs.prices
        else F.array(*map(F.lit, _fixed_prices(context)))
    )
    arrays = raw_array(inputs.table, inputs.answers).alias("scores"), costs.alias("costs")
    chosen = rows.select(
        "row_id", "features", *arrays, weight_column(rows).alias("weight"), "block"
    )
    table = samples.sample(chosen, most, len(inputs.encoding.features))
    features, *results = (matrix(table[name]) for name in ("features", "scores", "costs"))
    finite = [np.where(np.isfinite(each), each, np.nan) for each in results]
    return features, frontier.Outcomes(
        finite[0], finite[1], table["weight"].to_numpy(), table["block"].to_numpy()
    )
