"""Let a selector learn from its validation and test rows too, once they have done their work."""

from dataclasses import replace
from typing import cast

import numpy as np

from personas.config import Settings
from personas.methods.deciding import baseline_answers
from personas.methods.method import Method
from personas.methods.route import RouteByErrors
from personas.model.selector import Selection, Selector
from personas.neighbours import intervals
from personas.neighbours.indexing import RECALL_QUERIES, build_index
from personas.neighbours.neighbourhoods import IndexedRows, OfNumbers
from personas.parallel import ParallelMap
from personas.tasks.examples import Examples
from personas.tasks.task import Classification

_CALIBRATING_ROWS = 10_000  # of more, half of the validation rows are enough


def with_held_rows(
    selector: Selector,
    embeddings: np.ndarray,
    held: Examples,
    keys: np.ndarray | None,
    settings: Settings,
    parallel_map: ParallelMap = map,
) -> Selector:
    """Index the held rows beside the train rows, whose `embeddings` these are.

    No member had seen a held row, so its residual is as honest as a train row's.
    """
    placed, errors, residual, weight = selector.space.entries(held, is_train=False)
    is_weighted = selector.indexed.weight is not None
    more = IndexedRows(errors, residual, weight if is_weighted else None, keys, held.label)
    index, _ = build_index(
        np.vstack([embeddings, placed]),
        placed[:RECALL_QUERIES],
        selector.policy.widest_k,
        settings.index,
        settings.device,
        parallel_map,
    )
    selector = _recalibrated(selector, held) if len(held) <= _CALIBRATING_ROWS else selector
    return replace(selector, index=index, indexed=selector.indexed.joined(more))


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
    chunks = list(selector.look_up(held.features, held.predictions))
    if isinstance(task := space.task, Classification):
        answers = selector.own_answers(Selection.joined(list(map(selector.read, chunks))), held)
        if decision.baseline:
            answers |= baseline_answers({decision.serves: decision.baseline}, held)
        estimate = decision.calibrated(answers[decision.serves].predicted(held))
        least = task.least_probability(estimate, held, policy.coverage)
        return replace(selector, decision=replace(decision, least_probability=least))
    if not space.inputs.sees_predictions:
        return selector
    reach = intervals.reaches(cast(list[OfNumbers], chunks), policy)
    every = np.ones(len(held), bool)
    policy = intervals.calibrated(policy, reach, held, every, space.single_best.scale, task)
    return replace(selector, policy=policy)
