"""Take rows from their features to their pick, blend and interval."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from personas.ensemble.decision import Decision
from personas.neighbours.index import JoinedIndex, NeighbourIndex
from personas.neighbours.intervals import label_bounds, label_limits, lump
from personas.neighbours.neighbourhoods import OF_TASK, IndexedRows, Neighbourhoods, OfNumbers
from personas.neighbours.novelty import Novelty
from personas.neighbours.policy import Policy
from personas.neighbours.revision import Revision
from personas.neighbours.space import Space
from personas.reasons.attribution import Attribution
from personas.routing.budget import Budgeting, Offers
from personas.routing.exploration import Experience
from personas.routing.schedules import Scheduler, Schedules
from personas.segments.personas import Personas
from personas.tasks.answers import AdjustedPick, Answer, Pick, Prediction, Ranking
from personas.tasks.examples import Examples, with_stand_ins
from personas.tasks.losses import Deviance
from personas.tasks.probabilities import sharpened
from personas.tasks.task import Regression

if TYPE_CHECKING:
    from personas.monitoring.monitor import Monitor

_CHUNK_ROWS = 2_000
_CHUNK_CELLS = 4_000_000  # bounds the (rows, neighbours, algorithms) arrays


@dataclass(frozen=True)
class Selection:
    """Hold what is decided of each row before its algorithm runs. None where it does not apply."""

    ranking: np.ndarray  # the algorithms' positions, best first
    remoteness: np.ndarray
    unusual: np.ndarray
    persona: np.ndarray | None = None
    blend: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: list["Selection"]) -> "Selection":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if each[0] is None else np.concatenate(each) for each in columns))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Selector:
    space: Space
    index: NeighbourIndex | JoinedIndex
    indexed: IndexedRows
    policy: Policy
    personas: Personas | None = None
    novelty: Novelty = field(default_factory=Novelty)
    decision: Decision = field(default_factory=Decision)
    budgeting: Budgeting | None = None
    monitor: "Monitor | None" = None
    scheduler: Scheduler | None = None
    uneven_experience: Experience | None = None  # where not every algorithm ran on every row
    revision: Revision | None = None  # by late outcomes
    attribution: Attribution | None = None  # an export keeps it, having no rows to make it from

    @property
    def experience(self) -> Experience:
        if self.uneven_experience:
            return self.uneven_experience
        errors = self.indexed.errors[:_CHUNK_ROWS]
        apart = errors - errors.mean(axis=0) - errors.mean(axis=1, keepdims=True)
        return Experience(np.full(errors.shape[1], len(self.indexed.errors)), float(apart.std()))

    def with_label_range(self) -> "Selector":
        """Note what the indexed labels say a number can be."""
        if not isinstance(self.space.task, Regression) or (labels := self.indexed.labels) is None:
            return self
        policy = self.policy.but(
            label_bounds=label_bounds(labels), label_limits=label_limits(labels), lump=lump(labels)
        )
        return replace(self, policy=policy, novelty=self.novelty.knowing(labels))

    def balanced(self, wanted: float, present: float) -> "Selector":
        """Move the blend's mean to the `wanted` one: a rate by a factor, and else by a shift."""
        correction = self.policy.correction
        if isinstance(self.space.task.loss, Deviance):
            correction = replace(correction, factor=float(correction.factor * wanted / present))
        else:
            correction = replace(correction, shift=float(correction.shift + wanted - present))
        return replace(self, policy=self.policy.but(correction=correction))

    def look_up(
        self, features: np.ndarray, predictions: np.ndarray | None
    ) -> Iterator[Neighbourhoods]:
        """Look up the rows' neighbours, a chunk of the rows at a time."""
        space, cells_a_row = self.space, self.policy.widest_k * len(self.policy.overall_ranking)
        size, kind = min(_CHUNK_CELLS // cells_a_row + 1, _CHUNK_ROWS), OF_TASK[type(space.task)]
        visible = predictions if space.inputs.sees_predictions else None
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            seen = None if visible is None else with_stand_ins(visible[rows])
            placed = space.place(features[rows], seen)
            neighbours = self.index.search(placed.embedding, self.policy.widest_k)
            known = self.indexed, space.task.loss, self.revision
            yield kind(features[rows], seen, placed, neighbours, *known)

    def decide(self, features: np.ndarray, predictions: np.ndarray | None) -> Selection:
        return Selection.joined(list(map(self.read, self.look_up(features, predictions))))

    def read(self, near: Neighbourhoods) -> Selection:
        policy, novelty = self.policy, self.novelty
        ranking, remote = near.ranking(policy.pick, policy), novelty.remoteness(near.neighbours)
        if self.scheduler and policy.pick:
            ranking = self.scheduler.ranking(near, policy)
        persona = self.personas.assign(near) if self.personas else None
        blends = self.space.inputs.sees_predictions
        blend = self.blended(near) if blends else []
        unusual = novelty.is_unusual(near.features, remote)
        return Selection(ranking, remote / novelty.mean, unusual, persona, *blend)

    def blended(self, near: Neighbourhoods, blend: np.ndarray | None = None) -> list[np.ndarray]:
        """Return the blend, and for a number the ends of its interval, which follow a given one."""
        widening = self.novelty.possible_change(near.features)
        return near.with_interval(self.policy, self.space.single_best.scale, widening, blend)

    def quantiles(
        self, near: Neighbourhoods, levels: Sequence[float], blend: np.ndarray | None
    ) -> np.ndarray:
        """Return the label's quantiles as (rows, levels). A given `blend` moves them."""
        assert isinstance(near, OfNumbers)
        widening = self.novelty.possible_change(near.features)
        return near.quantiles(levels, self.policy, self.space.single_best.scale, widening, blend)

    def offers(self, features: np.ndarray) -> Offers:
        parts = list(map(self.offers_near, self.look_up(features, None)))
        return Offers(np.vstack([p.regrets for p in parts]), np.vstack([p.costs for p in parts]))

    def offers_near(self, near: Neighbourhoods) -> Offers:
        """Return each algorithm's expected regret and cost on these rows.

        Without prices, everything is free.
        """
        rule = self.budgeting.rule if self.budgeting else self.policy.for_offers
        regrets = near.expected_errors(rule, self.policy)
        costs = self.budgeting.costs(near.features) if self.budgeting else np.zeros(regrets.shape)
        return Offers(regrets, costs)

    def schedules(self, features: np.ndarray) -> Schedules:
        assert self.scheduler
        chunks = self.look_up(features, None)
        parts = [self.scheduler.schedules(near, self.read(near).ranking) for near in chunks]
        return Schedules(
            np.vstack([p.solvers for p in parts]), np.vstack([p.seconds for p in parts])
        )

    def own_answers(self, selection: Selection, rows: Examples) -> dict[str, Answer]:
        """Return what each of the model's own selectors says of these scored rows."""
        single = Ranking(np.array(self.policy.overall_ranking)).on(rows)
        answers: dict[str, Answer] = {
            "single_best": single,
            "personas": Ranking(selection.ranking).on(rows),
        }
        if selection.blend is not None:
            blend = selection.blend if self.policy.blend else single.predicted(rows)
            answers["blend"] = Prediction(blend)
        if self.decision.constant is not None:
            answers["constant"] = Prediction(self.decision.constant.repeat(len(rows), axis=0))
        return answers

    def as_served(self, values: np.ndarray) -> np.ndarray:
        """Calibrate the served selector's predictions, and keep them to what is possible."""
        return self.policy.possible(sharpened(values, self.decision.power))

    def estimate(self, answers: Mapping[str, Answer], rows: Examples) -> Answer:
        """Return what is served for these scored rows, given every selector's answer."""
        answer = answers[self.decision.serves]
        if not self.space.task.has_predictions:
            return answer
        values = self.as_served(answer.predicted(rows))
        if isinstance(answer, Pick):
            return AdjustedPick(answer.algorithm, values)
        return Prediction(values)

    def charges(self, name: str, answer: Answer) -> np.ndarray | float:
        """Return what a selector's answer costs, in the loss's units. Only members have a price."""
        penalties = np.array(self.policy.penalties)
        selector = self.decision.serves if name == "estimate" else name
        if not penalties.any() or selector == "constant":
            return 0
        return penalties[answer.algorithm] if isinstance(answer, Pick) else np.inf
