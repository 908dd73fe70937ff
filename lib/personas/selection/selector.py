"""Everything between a row's features and its pick, blend and interval."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from personas.selection.clusters import Personas
from personas.selection.neighbours import NeighbourIndex
from personas.selection.novelty import Novelty
from personas.selection.rules import IndexedRows, Neighbourhoods, Policy
from personas.selection.space import Space
from personas.tasks.examples import with_stand_ins

_CHUNK_ROWS = 2_000
_CHUNK_CELLS = 4_000_000  # bounds the (rows, neighbours, algorithms) arrays


@dataclass(frozen=True)
class Selection:
    """What is decided of each row before its regressor runs. None where it does not apply."""

    ranking: np.ndarray  # the algorithms' positions, best first
    remoteness: np.ndarray
    unusual: np.ndarray
    persona: np.ndarray | None = None
    expected_regret: np.ndarray | None = None
    blend: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None


@dataclass(frozen=True)
class Selector:
    space: Space
    index: NeighbourIndex
    indexed: IndexedRows
    policy: Policy
    personas: Personas | None = None
    novelty: Novelty = field(default_factory=Novelty)

    def look_up(
        self, features: np.ndarray, predictions: np.ndarray | None
    ) -> Iterator[Neighbourhoods]:
        """A chunk of the rows at a time."""
        cells_a_row = self.policy.widest_k * len(self.policy.standing)
        size, loss = min(_CHUNK_CELLS // cells_a_row + 1, _CHUNK_ROWS), self.space.task.loss
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            seen = None if predictions is None else with_stand_ins(predictions[rows])
            placed = self.space.place(features[rows], seen)
            neighbours = self.index.search(placed.embedding, self.policy.widest_k)
            yield Neighbourhoods(features[rows], seen, placed, neighbours, self.indexed, loss)

    def decide(self, features: np.ndarray, predictions: np.ndarray | None) -> Selection:
        chunks = [vars(self.read(near)).values() for near in self.look_up(features, predictions)]
        joined = (
            None if each[0] is None else np.concatenate(each) for each in zip(*chunks, strict=True)
        )
        return Selection(*joined)  # type: ignore[arg-type]

    def read(self, near: Neighbourhoods) -> Selection:
        policy, novelty = self.policy, self.novelty
        ranking, remote = near.ranking(policy.pick, policy), novelty.remoteness(near.neighbours)
        persona = regret = blend = lower = upper = None
        if self.personas:
            profile = self.personas.profiler.of(near.neighbours, self.indexed.errors)
            persona = self.personas.assign(near.features, profile)
        if not self.space.task.has_predictions:
            regret = np.take_along_axis(near.expected_errors(policy.pick), ranking, 1)[:, 0]
        if self.space.inputs.sees_predictions:
            blend = near.blend(policy.blend, policy)
            below, above = near.reach(policy, self.space.baseline.scale)
            lower, upper = blend - policy.stretch * below, blend + policy.stretch * above
        unusual = novelty.is_unusual(near.features, remote)
        return Selection(
            ranking, remote / novelty.mean, unusual, persona, regret, blend, lower, upper
        )
