"""Choices made on validation rows: the rule, and the personas.

Whether selection beats the single best at all is judged on both halves of those rows, since that
test needs every row it can get.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from personas.selection import clusters
from personas.selection.neighbours import Neighbours
from personas.selection.rules import Neighbourhoods, NeighbourRule, Policy
from personas.selection.selector import Selector
from personas.selection.significance import is_real
from personas.tasks.examples import Examples, Validation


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
        tunes, block = ~self.validation.calibrates, self.validation.examples.block
        losses = {option: losses_of(option) for option in options}
        best = min(options, key=lambda option: losses[option][tunes].mean())
        lead = (losses[options[0]] - losses[best])[tunes]
        chosen = best if is_real(lead, block[tunes], confidence) else options[0]
        return chosen if is_real(losses_of(None) - losses[chosen], block, confidence) else None


def find_personas(
    selector: Selector, trial: Trial, train: Examples, seed: int
) -> clusters.Personas:
    space, errors, held = selector.space, selector.indexed.errors, trial.validation.examples
    profiler = clusters.Profiler.for_index(len(errors), space.baseline.scale)
    placed = space.place(train.features, train.predictions, train.fold)
    near = selector.index.search(placed.embedding, min(selector.policy.widest_k, profiler.k) + 1)
    others = Neighbours(near.positions[:, 1:], near.distances[:, 1:])  # each also finds itself
    known = profiler.of(others, errors)
    if space.inputs.sees_predictions:  # then neighbours need not share an algorithm's luck
        known = (known + clusters.nearness(train.errors, profiler.cushion)) / 2
    profiles = np.vstack([profiler.of(each.neighbours, errors) for each in trial.chunks])
    return clusters.find_personas(
        profiler,
        clusters.Profiled(train.features, known, train.errors),
        clusters.Profiled(held.features, profiles, held.errors),
        trial.validation.examples.block,
        space.inputs.sees_predictions,
        seed,
    )
