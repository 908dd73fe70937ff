"""Make a whole model of a fitted selector, and let the test rows confirm what it serves."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa

from personas import caps
from personas.features.rows import Rows
from personas.ingest import ids
from personas.methods.completing import (
    needs_balance,
    unless_worse,
    with_held_rows,
    with_refitted_router,
)
from personas.methods.fitting import Fitted
from personas.model.measured import Measured
from personas.model.predictor import Predictor, estimates
from personas.model.selector import Selector
from personas.monitoring.monitor import Monitor
from personas.neighbours.horizon import Horizon
from personas.pool.relevelling import Relevelling
from personas.tasks.splits import HELD, SPLITS
from personas.tasks.totals import Totals
from personas.training import indexing, pricing
from personas.training.context import Context
from personas.training.horizon import horizons, with_horizon
from personas.training.measuring import Measurements, measure
from personas.training.personas import with_personas
from personas.training.succession import with_same_positive
from personas.training.training_rows import RunData

log = logging.getLogger(__name__)


def decided(data: RunData, fitted: Fitted) -> tuple[Predictor, Measurements]:
    """Return the model to be served, and what it showed on the test rows before it took them in."""
    context, run, inputs = data.context, data.context.run, data.context.inputs
    decoder, monitor = run.part("decoder").get(), _monitor(data)
    selector = replace(
        fitted.selector, decision=with_same_positive(fitted.selector.decision, context)
    )
    if not data.task.has_predictions:  # new rows come without costs
        inputs = inputs.model_copy(update={"raw": ()})
        selector = pricing.with_budgeting(selector, context)
        monitor = replace(monitor, raw=pa.table({})).with_errors(data.validation.examples)
    selector = replace(with_personas(selector, data, decoder), monitor=monitor)
    pool = run.part("pool").get()
    measured_horizon, horizon = horizons(context, Predictor(inputs, pool, selector))
    selector = with_horizon(selector, measured_horizon)

    def tested(selector: Selector) -> tuple[Totals, tuple[Predictor, Measurements]]:
        log.info(f"estimate serves {selector.decision.serves}")
        found = measure(context, selector)  # first, so that its copy of the index is gone in time
        model = _completed(data, Predictor(inputs, pool, selector, decoder), horizon)
        return found.charged, (model, found)

    return replace(fitted, selector=selector).tested(tested)


def _monitor(data: RunData) -> Monitor:
    """Keep some train and validation rows, with which new batches will be compared."""
    context, width = data.context, len(data.context.inputs.encoding.features)
    train, held = (
        Rows.of(context.sample(split, context.table("rows", split), caps.MONITOR_ROWS, width))
        for split in ("train", "validation")
    )
    raw = pa.Table.from_pandas(held.raw, preserve_index=False)
    return Monitor(held.features, raw, held.label, held.weight, train.features).without_rare_text()


def _completed(data: RunData, model: Predictor, horizon: Horizon | None) -> Predictor:
    """Take in the validation and test rows, now that every choice has been made."""
    run, selector = data.context.run, model.selector
    pool = run.part("refitted_pool").get() if run.has_part("refitted_pool") else None
    relevelling = Relevelling.between(model.pool, pool or model.pool)
    whole = _with_held_rows(data, with_horizon(selector, horizon), relevelling)
    if needs_balance(whole, data.context.settings):
        whole = whole.balanced(
            *_means(data.context, replace(model, pool=pool or model.pool, selector=whole))
        )
    measured = Measured.of(pool and model.pool, selector, whole)
    return replace(model, pool=pool or model.pool, selector=whole, measured=lambda: measured)


def _means(context: Context, model: Predictor) -> tuple[float, float]:
    """Return the mean label of the run's rows, and the mean of this model's estimates for them."""
    shared = context.scratch.share(model)

    def summed(batch: pa.Table) -> dict[str, list[float]]:
        rows = Rows.of(batch)
        estimate = estimates(shared.get().serve(rows.features, rows.raw))
        weight = rows.weight * np.isfinite(estimate)
        parts = {
            "weight": np.ones(len(rows)),
            "label": rows.label,
            "estimate": np.nan_to_num(estimate),
        }
        return {name: [weight @ values] for name, values in parts.items()}

    share = caps.BALANCE_ROWS / context.rows_in(*SPLITS)
    rows = (
        context.table_to_map("rows")
        .thinned(min(share, 1), "unit", salt="balance")
        .only(*Rows.COLUMNS)
    )
    types = dict.fromkeys(("weight", "label", "estimate"), pa.float64())
    sums = rows.map(summed, types).collect().to_pandas().sum()
    return sums["label"] / sums["weight"], sums["estimate"] / sums["weight"]


def _with_held_rows(data: RunData, selector: Selector, relevelling: Relevelling) -> Selector:
    context = data.context
    # Where gaps are filled, a test row may count hundreds of times, which would swamp a neighbour.
    rows = context.table("errors", *(["validation"] if data.not_run else HELD))
    held = relevelling(
        data.task.examples_in(ids.sample(rows, caps.HELD_ROWS, data.width)), data.task
    )
    embedded = indexing.embed(rows, context.run.part("space"), held=relevelling)
    whole = with_held_rows(selector, held, indexing.collected(context, embedded))
    if data.task.has_predictions or not context.settings.data.text:
        return whole
    refitted = with_refitted_router(whole, context.method, data.train.joined(held))
    return unless_worse(refitted, whole, held)
