"""Update the router of a performance table with late outcomes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import matching
from personas.errors import InputError
from personas.model.outcome_overlay import OutcomeOverlay
from personas.model.predictor import Predictor
from personas.monitoring import equal_rows
from personas.monitoring.outcomes import LateOutcomes, fault_in
from personas.monitoring.revising import FEWEST_OUTCOMES, revised
from personas.tasks.task import MOST_ALGORITHMS
from personas.updating import late_outcomes, ledger, outcome_rows
from personas.updating.update import Update


def with_outcomes(update: Update) -> str:
    """Carry the update out, and say what happened."""
    old, settings, scratch = update.old, update.settings, update.scratch
    outcomes, trained = ledger.of_outcomes(scratch.engine, update.run), old.as_trained().pool.names
    earlier = outcomes.rows.distinct("algorithm", MOST_ALGORITHMS) if outcomes.rows else []
    with update.opened() as source:
        given = late_outcomes.read(source, old.inputs, settings, [*earlier, *trained], scratch)
        given = scratch.stash(given.add(partial(_of_newcomers, trained, settings.select.costs)))
    given = equal_rows.numbered_outcomes(given, outcomes.rows, update.corrections)
    entries = scratch.stash(outcomes.with_changes(given))
    changes = entries.where("is_change", "==", True)
    if not (count := changes.count()) and update.has_all_of(outcomes):
        return f"Model {update.parent} has all {given.count():,} of these outcomes already."

    late, updates = outcome_rows.collected(entries, old, scratch)
    _check_prices(late, old, len(trained))
    is_newest = updates == np.nanmax(updates, initial=0)
    results, costs = np.where(is_newest, [late.results, late.costs], np.nan)
    newest = replace(late, results=results, costs=costs)
    if count and not update.accept and (fault := fault_in(newest, old, settings)):
        raise update.refusal(fault)
    model = revised(old, late, settings)
    update.record(outcomes, changes if count else None)

    waiting = " ".join(
        f"{name} has {rows} outcomes, and needs {FEWEST_OUTCOMES} to join the pool."
        for name, rows in zip(late.names, late.counts, strict=True)
        if name not in model.pool.names
    )
    if waiting and not is_newest[:, np.isin(late.names, model.pool.names)].any():
        raise InputError(f"{waiting} They are recorded, and will count when more come")
    added = f"{count:,} new or corrected outcomes" if count else "the late outcomes that it lacked"
    said = [update.publish(outcomes, model, added), *_joined(model, old), waiting]
    return " ".join(filter(None, [*said, "It is published."]))


def _of_newcomers(trained: list[str], prices: dict[str, float], batch: pa.Table) -> dict[str, Any]:
    """Mark the outcomes of new algorithms, and keep with them any price that the run lacks."""
    joins = ~matching(batch["algorithm"], "in", trained)
    price = batch["algorithm"].to_pandas().map(prices).where(joins).astype(float)
    return {"joins": joins, "cost": pc.coalesce(batch["cost"], pa.array(price))}


def _check_prices(late: LateOutcomes, model: Predictor, trained: int) -> None:
    is_unpriced = ~np.isfinite(late.costs).any(axis=0) & (late.counts >= FEWEST_OUTCOMES)
    if model.selector.budgeting and is_unpriced[trained:].any():
        name = late.names[trained + is_unpriced[trained:].argmax()]
        raise InputError(
            f"{name} has no cost, so no budget could hold; give its costs beside its scores, or "
            f"--set select.costs.{name}=PRICE"
        )


def _joined(model: Predictor, old: Predictor) -> list[str]:
    if not isinstance(model.overlay, OutcomeOverlay):
        return []
    names, likest = model.pool.names, model.overlay.revision.mix.argmax(axis=0)
    return [
        f"{name} joins the pool, and is most like {names[likest[at]]}."
        for at, name in enumerate(names)
        if name not in old.pool.names
    ]
