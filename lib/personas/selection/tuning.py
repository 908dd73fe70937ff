"""Choices made on validation rows: the space's weights, the rule, and the personas.

Whether selection beats the single best at all is judged on both halves of those rows, since that
test needs every row it can get.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from personas.config import SpaceWeights
from personas.selection import clusters
from personas.selection.neighbours import NeighbourIndex, Neighbours
from personas.selection.rules import IndexedRows, Neighbourhoods, NeighbourRule, Policy
from personas.selection.selector import Selector
from personas.selection.significance import is_real
from personas.selection.space import Placed, Space
from personas.tasks.examples import Examples, Validation

_SPACE_QUERIES = 5_000
_SPACE_ROWS = 100_000


@dataclass(frozen=True)
class Trial:
    """Validation rows with their neighbours, on which rules are tried."""

    validation: Validation
    chunks: list[Neighbourhoods]
    policy: Policy

    def picks(self, by: NeighbourRule | None) -> np.ndarray:
        return np.concatenate([near.pick(by, self.policy) for near in self.chunks])

    def blends(self, by: NeighbourRule | None) -> np.ndarray:
        return np.concatenate([near.blend(by, self.policy) for near in self.chunks])

    def pick_losses(self, by: NeighbourRule | None) -> np.ndarray:
        charged = self.validation.examples.errors + self.policy.penalties
        return charged[np.arange(len(charged)), self.picks(by)]

    def blend_losses(self, by: NeighbourRule | None) -> np.ndarray:
        return np.asarray(self.chunks[0].loss(self.validation.examples.label, self.blends(by)))

    def choose(
        self,
        options: list[NeighbourRule],
        losses_of: Callable[[NeighbourRule | None], np.ndarray],
        confidence: float,
    ) -> NeighbourRule | None:
        """The first option unless another is better, or none unless that beats the single best."""
        tunes, block = ~self.validation.calibrates, self.validation.block
        losses = {option: losses_of(option) for option in options}
        best = min(options, key=lambda option: losses[option][tunes].mean())
        lead = (losses[options[0]] - losses[best])[tunes]
        chosen = best if is_real(lead, block[tunes], confidence) else options[0]
        return chosen if is_real(losses_of(None) - losses[chosen], block, confidence) else None


def weigh_space(
    space: Space, candidates: list[SpaceWeights], train: Examples, tuning: Examples, k: int
) -> tuple[Space, SpaceWeights]:
    """The weights under which a replay does best, with a sample of train rows as neighbours."""
    train, tuning = train[:_SPACE_ROWS], tuning[:_SPACE_QUERIES]
    known, known_expected = space.parts(train.features, train.predictions, train.fold)
    if len(candidates) == 1:
        return space.weighted(candidates[0], known), candidates[0]
    asked, expected = space.parts(tuning.features, tuning.predictions)
    indexed = IndexedRows(train.errors, space.leftover(train, known_expected))
    rule, policy = NeighbourRule(rule="weighted_replay", k=k), Policy(standing=(0,), widest_k=k)

    def loss(weights: SpaceWeights) -> float:
        weighted = space.weighted(weights, known)
        placed = Placed(weighted.join(asked), expected)
        found = NeighbourIndex.exact(weighted.join(known)).search(placed.embedding, k)
        near = Neighbourhoods(
            tuning.features, tuning.predictions, placed, found, indexed, space.task.loss
        )
        if space.inputs.sees_predictions:
            return float(near.loss(tuning.label, near.blend(rule, policy)).mean())
        return float(tuning.errors[np.arange(len(tuning)), near.pick(rule, policy)].mean())

    best = min(candidates, key=loss)
    return space.weighted(best, known), best


def find_personas(
    selector: Selector, trial: Trial, train: Examples, seed: int
) -> clusters.Personas:
    space, errors, held = selector.space, selector.indexed.errors, trial.validation.examples
    profiler = clusters.Profiler.for_index(len(errors), space.baseline.scale)
    placed = space.place(train.features, train.predictions, train.fold)
    near = selector.index.search(placed.embedding, min(selector.policy.widest_k, profiler.k) + 1)
    others = Neighbours(near.positions[:, 1:], near.distances[:, 1:])  # each also finds itself
    profiles = np.vstack([profiler.of(each.neighbours, errors) for each in trial.chunks])
    return clusters.find_personas(
        profiler,
        clusters.Profiled(train.features, profiler.of(others, errors), train.errors),
        clusters.Profiled(held.features, profiles, held.errors),
        trial.validation.block,
        space.inputs.sees_predictions,
        seed,
    )
