"""Let a selector learn from its validation and test rows too, once they have done their work."""

import logging
from dataclasses import replace
from typing import cast

import numpy as np

from personas.config import Settings
from personas.methods.deciding import answers_on, losses_on
from personas.methods.method import Method
from personas.methods.route import RouteByErrors
from personas.model.selector import Selector
from personas.neighbours import intervals
from personas.neighbours.index import NeighbourIndex
from personas.neighbours.indexing import with_more_rows
from personas.neighbours.neighbourhoods import IndexedRows, OfNumbers
from personas.tasks.examples import Examples
from personas.tasks.losses import aims_at_mean
from personas.tasks.task import Classification

log = logging.getLogger(__name__)

_CALIBRATING_ROWS = 10_000  # of more, half of the validation rows are enough
_CHECKED_ROWS, _COUNTED_SHARE = 2_000, 0.98
_TOLERANCE = 1.25


def with_held_rows(
    selector: Selector, held: Examples, entries: tuple[np.ndarray, IndexedRows] | None = None
) -> Selector:
    """Index the held rows beside the train rows.

    No member had seen a held row, so its residual is as honest as a train row's. Where `held` is
    only a sample, `entries` has the embeddings of them all, and what is known of each.
    """
    if entries is None:
        placed, errors, residual, weight = selector.space.entries(held, is_train=False)
        is_weighted = selector.indexed.weight is not None
        more = IndexedRows(errors, residual, weight if is_weighted else None, labels=held.label)
    else:
        placed, more = entries
    trained = cast(NeighbourIndex, selector.index)
    index = with_more_rows(trained, len(selector.indexed), placed, selector.policy.widest_k)
    if len(held) <= _CALIBRATING_ROWS or selector.policy.horizon:  # the latest rows tell most
        selector = _recalibrated(selector, held[:_CALIBRATING_ROWS])
    indexed, novelty = selector.indexed.joined(more), selector.novelty.having_seen(held.features)
    completed = replace(selector, index=index, indexed=indexed, novelty=novelty)
    return unless_worse(completed, selector, held)


def unless_worse(completed: Selector, measured: Selector, held: Examples) -> Selector:
    """Return the selector that has learnt from the held rows, unless it does worse even on them.

    The rows that the measured one missed most do not count. A wrong label would be among them,
    and learning it by heart would hide the harm that it does to the others.
    """
    rows = held[:_CHECKED_ROWS]
    before, after = (losses_on(each, {}, rows)["estimate"] for each in (measured, completed))
    weight = rows.weight * (before <= np.quantile(before, _COUNTED_SHARE, method="lower"))
    if after @ weight <= _TOLERANCE * (before @ weight) + 1e-9:
        return completed
    log.warning("The model got worse from the validation and test rows, so it goes without them")
    return measured


def needs_balance(selector: Selector, settings: Settings) -> bool:
    """Tell whether the estimates should add up to the labels. In time, the level sees to that."""
    is_blend = selector.decision.serves == "blend"
    return is_blend and aims_at_mean(selector.space.task.loss) and not settings.data.time


def with_refitted_router(selector: Selector, method: Method, rows: Examples) -> Selector:
    """Fit a performance table's base model again on these rows, if it is the cheap, linear one."""
    space = selector.space
    if not (isinstance(method, RouteByErrors) and method.settings.data.text) or space.scales[1]:
        return selector  # with a share in the embedding, it cannot change without the index
    base_model = method.base_model(rows, space.single_best)
    return replace(selector, space=replace(space, base_model=base_model))


def _recalibrated(selector: Selector, held: Examples) -> Selector:
    """Size the interval or the set on every held row. Coverage from few rows is a lottery."""
    space, policy, decision = selector.space, selector.policy, selector.decision
    if isinstance(task := space.task, Classification):
        estimate = answers_on(selector, {}, held)["estimate"].predicted(held)
        least = task.least_probability(estimate, held, policy.coverage)
        return replace(selector, decision=replace(decision, least_probability=least))
    if not space.inputs.sees_predictions:
        return selector
    chunks = list(selector.look_up(held.features, held.predictions))
    spread = intervals.spreads(cast(list[OfNumbers], chunks), policy)
    every = np.ones(len(held), bool)
    policy = intervals.calibrated(policy, spread, held, every, space.single_best.scale, task)
    return replace(selector, policy=policy)
