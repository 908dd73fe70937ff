"""Fit a selector by any method: index the train rows, then tune on the validation rows."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from personas.embedding.training_data import TrainingData
from personas.ensemble.decision import Baseline, Decision
from personas.methods.deciding import Decider, losses_on
from personas.methods.method import Facts, Method
from personas.methods.trial import Trial
from personas.model.selector import Selector
from personas.neighbours.indexing import RECALL_QUERIES, build_index
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.novelty import Novelty
from personas.neighbours.policy import Policy
from personas.neighbours.space import Space
from personas.routing.exploration import Experience
from personas.routing.schedules import Scheduler
from personas.tasks.examples import Examples, Validation
from personas.tasks.task import Classification
from personas.tasks.totals import Totals

log = logging.getLogger(__name__)


T = TypeVar("T")


@dataclass(frozen=True)
class Fitted:
    selector: Selector
    facts: Facts
    decider: Decider | None = None  # if there were validation rows

    def tested(self, measure: Callable[[Selector], tuple[Totals, T]]) -> T:
        """Measure the selector on the test rows, which choose nothing but may refute its decision.

        `measure` returns the selectors' losses and a result. If they contradict the decision,
        something else is served and measured in turn. The last result is returned.
        """
        losses, result = measure(self.selector)
        if self.decider and (other := self.decider.overruled(self.selector.decision, losses)):
            _, result = measure(replace(self.selector, decision=other))
        return result

    def tested_on(
        self, test: Examples, baselines: Mapping[str, Baseline] | None = None
    ) -> tuple[Selector, Totals]:
        """Do that with test rows in memory, and return the final selector with its losses."""

        def measure(selector: Selector) -> tuple[Totals, tuple[Selector, Totals]]:
            totals = Totals.of_rows(losses_on(selector, baselines or {}, test), test)
            return totals, (selector, totals)

        return self.tested(measure)


def fit(
    method: Method,
    data: TrainingData,
    novelty: Novelty | None = None,
    baselines: Mapping[str, Baseline] | None = None,
) -> Fitted:
    """Learn the space and fit the selector in one go, where every train row is in memory."""
    space, _ = method.fit_space(data)
    embeddings, *indexed = space.entries(data.train)
    rows = replace(IndexedRows(*indexed), labels=data.train.label)
    return fit_selector(method, data, space, embeddings, rows, 0, novelty, baselines)


def fit_selector(
    method: Method,
    data: TrainingData,
    space: Space,
    embeddings: np.ndarray,
    indexed: IndexedRows,
    costs: np.ndarray | float = 0,
    novelty: Novelty | None = None,
    baselines: Mapping[str, Baseline] | None = None,
) -> Fitted:
    """Index the train rows and settle what is served. `costs` has one number an algorithm."""
    settings, probes = method.settings, data.tuning[:RECALL_QUERIES]
    policy = _first_policy(method, space, data, costs)
    policy = policy.but(idle=_idle(method, data, policy, baselines or {}))
    queries = space.place(probes.features, probes.predictions).embedding
    index, facts = build_index(
        embeddings, queries, policy.widest_k, settings.index, settings.device, data.parallel_map
    )
    decision = Decision(constant=method.task.constant(data.known))
    classes = method.task.classes if isinstance(method.task, Classification) else ()
    decision_rule = decision.rule.but(classes, settings.select.positive, settings.select.payoff)
    decision = replace(decision, given_rule=decision_rule)
    selector = Selector(space, index, indexed, policy, None, novelty or Novelty(), decision)
    if gaps := data.not_run:
        selector = replace(selector, uneven_experience=Experience(gaps.counts, gaps.noise))
    if cutoff := settings.data.cutoff:
        selector = replace(selector, scheduler=Scheduler.fit(data.train, cutoff, settings.seed))
    selector = selector.with_label_range()
    if (validation := data.validation) is None:
        return Fitted(selector, facts)

    held = validation.examples
    chunks = list(selector.look_up(held.features, held.predictions))
    trial = Trial(validation, chunks, selector.policy)
    trial = replace(trial, policy=method.settle_policy(trial, space))
    selector = replace(selector, policy=trial.policy, novelty=_learnt(selector.novelty, trial))
    decider = Decider(selector, trial, baselines or {}, data.parallel_map)
    decision = decider.decide(settings.select, is_forward=bool(settings.data.time))
    selector = replace(selector, decision=decision)
    return Fitted(selector, facts | _coverage(method, validation), decider)


def _first_policy(
    method: Method, space: Space, data: TrainingData, costs: np.ndarray | float
) -> Policy:
    """Return the policy before validation rows have had their say."""
    select, mean_errors = method.settings.select, data.reference.errors_in_use()
    penalties = select.cost_weight * np.broadcast_to(costs, mean_errors.shape)
    return Policy(
        overall_ranking=np.argsort(mean_errors + penalties, kind="stable").tolist(),
        widest_k=max(select.k),
        pick=method.neighbour_rules(space)[0],
        penalties=penalties.tolist(),
        spread="softmax_replay" if space.weighs_by_distance else "replay",
        coverage=select.coverage,
        keeps_order=method.settings.data.is_ordered,
        doubt=1 / (len(data.known) + 1),
    )


def _idle(
    method: Method, data: TrainingData, policy: Policy, baselines: Mapping[str, Baseline]
) -> tuple[int, ...]:
    """Return the members that serving can do without, unless something asked for needs them."""
    select, weights = method.settings.select, data.weights
    is_asked_for = select.serve == "pick" or select.rule is not None
    is_asked_for |= any(each.needs_predictions for each in baselines.values())
    if weights is None or is_asked_for or not (method.sees_predictions and data.is_built_in):
        return ()
    return tuple(at for at in sorted(policy.overall_ranking[1:]) if not weights[at])


def _learnt(novelty: Novelty, trial: Trial) -> Novelty:
    """Note how remote the validation rows were, and how often each algorithm was picked."""
    rows, policy = trial.validation.examples, trial.policy
    remoteness = np.concatenate([novelty.remoteness(near.neighbours) for near in trial.chunks])
    picks = np.bincount(trial.picks(policy.pick), minlength=len(policy.overall_ranking))
    rows = replace(rows, predictions=np.delete(rows.predictions, policy.idle, axis=1))
    return novelty.learn(rows, remoteness, picks / len(rows))


def _coverage(method: Method, validation: Validation) -> dict[str, float]:
    """Return what conformal calibration can promise, if that is less than was asked."""
    rows, asked = int(validation.calibrates.sum()), method.settings.select.coverage
    is_used = {"lower", "classes"} & set(method.task.columns(method.sees_predictions))
    if not is_used or (most := rows / (rows + 1)) >= asked - 1e-12:
        return {}
    log.warning(
        f"select.coverage asks for {asked:g}, and {rows:,} calibration rows can promise only "
        f"{most:.4g}, so the answers are widened. It needs "
        f"{math.ceil(asked / (1 - asked) - 1e-6):,}, which is half of the validation rows; "
        "bring more rows or raise split.validation_share"
    )
    return {"promised_coverage": most}
