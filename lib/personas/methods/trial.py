"""Try rules on the validation rows, and choose among them.

Whether selection beats the single best at all is judged on both halves of those rows, since that
test needs every row it can get.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from personas.neighbours.neighbourhoods import Neighbourhoods
from personas.neighbours.policy import Policy
from personas.neighbours.rules import NeighbourRule
from personas.neighbours.shares import neighbour_share
from personas.tasks.examples import Validation
from personas.tasks.significance import corrected, is_real


@dataclass(frozen=True)
class Trial:
    """Hold validation rows with their neighbours, on which rules are tried."""

    validation: Validation
    chunks: list[Neighbourhoods]
    policy: Policy

    def but(self, **changes: Any) -> Self:
        """Return the same rows under a changed policy."""
        return replace(self, policy=self.policy.but(**changes))

    def with_pick(self, options: list[NeighbourRule], confidence: float) -> Self:
        """Choose the pick's rule, or none unless it beats the single best beyond the noise."""
        rule, confidence = self._choose(options, self.pick_losses, confidence)
        gains = self.pick_losses(None) - self.pick_losses(rule)
        return self.but(pick=rule if is_real(gains, self.validation.examples, confidence) else None)

    def with_blend(self, options: list[NeighbourRule], confidence: float) -> Self:
        """Choose the blend's rule, and how far the neighbours move it from the ensemble."""
        rows, loss = self.validation.examples, self.chunks[0].loss
        rule, _ = self._choose(options, lambda by: loss(rows.label, self.blends(by)), confidence)
        policy = self.policy.but(blend=rule)
        share = neighbour_share(
            self.chunks, policy, rows.label, rows.weight, rows.block, confidence
        )
        return self.but(blend=rule, neighbour_share=share)

    def picks(self, by: NeighbourRule | None) -> np.ndarray:
        ranking = np.vstack([near.ranking(by, self.policy) for near in self.chunks])
        return self.validation.examples.first_answering(ranking)

    def pick_losses(self, by: NeighbourRule | None) -> np.ndarray:
        charged = self.validation.examples.errors + self.policy.penalties
        return np.asarray(charged[np.arange(len(charged)), self.picks(by)])

    def blends(self, by: NeighbourRule | None) -> np.ndarray:
        return np.concatenate([np.asarray(near.blend(by, self.policy)) for near in self.chunks])

    def _choose(
        self,
        options: list[NeighbourRule],
        losses_of: Callable[[NeighbourRule], np.ndarray],
        confidence: float,
    ) -> tuple[NeighbourRule, float]:
        """Take the first option unless another is better, and return the confidence that it needs.

        On few validation rows the bare minimum is often a fluke, so the gain must be significant.
        """
        tunes, tuning = ~self.validation.calibrates, self.validation.tuning
        losses = {option: losses_of(option)[tunes] for option in options}
        best = min(options, key=lambda option: float(tuning.mean(losses[option])))
        strict = corrected(confidence, len(options))
        is_ahead = is_real(losses[options[0]] - losses[best], tuning, strict)
        return (best, strict) if is_ahead else (options[0], confidence)
