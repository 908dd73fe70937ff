"""Learn to predict a performance table's costs, and trace what each budget buys."""

from dataclasses import replace

import numpy as np
import pandas as pd

from personas import caps
from personas.errors import InputError
from personas.model.predictor import Predictor
from personas.model.selector import Selector
from personas.routing import frontier
from personas.routing.budget import Budgeting, Offers
from personas.training import gaps
from personas.training.context import Context


def with_budgeting(selector: Selector, context: Context) -> Selector:
    settings, inputs, rule = context.settings, context.inputs, selector.policy.for_offers
    if not (settings.data.scores and (inputs.prices or settings.select.costs)):
        return selector
    if inputs.prices:
        train = gaps.given(context, "train", caps.COST_ROWS)
        if (faults := (train.costs < 0).any(axis=0) | np.isnan(train.costs).all(axis=0)).any():
            name = inputs.prices[faults.argmax()]
            raise InputError(f"the cost {name!r} is negative in places, or always empty")
        budgeting = Budgeting.fit(rule, train.features, train.costs, inputs.encoding.text_lengths)
    else:
        budgeting = Budgeting(rule, np.array([settings.select.costs[n] for n in inputs.answers]))
    held = gaps.given(context, "validation", caps.OFFER_ROWS).features
    usual = replace(selector, budgeting=budgeting).offers(held)
    return replace(selector, budgeting=replace(budgeting, usual=usual))


def traced(context: Context, predictor: Predictor, names: list[str]) -> tuple[pd.DataFrame, str]:
    """Return the `frontier` table, and a sentence on what it saves."""
    test, selector = gaps.given(context, "test", caps.COST_ROWS), predictor.selector
    offers, scores = selector.offers(test.features), test.results
    if not_run := gaps.stored(context):
        scores = not_run.filled(test.features, scores, test.chances)
    scores = np.nan_to_num(scores, nan=np.nanmin(scores))
    outcomes = frontier.Outcomes(scores, paid(test, offers), test.weight, test.block)
    return frontier.trace(
        offers, outcomes, names, selector.policy.overall_ranking[0], context.settings.seed
    )


def paid(rows: gaps.Given, offers: Offers) -> np.ndarray:
    """Return each algorithm's cost on these rows. One that the table lacks is as predicted."""
    if not rows.costs.size:
        return offers.costs
    return np.where(np.isfinite(rows.costs), rows.costs, offers.costs)
