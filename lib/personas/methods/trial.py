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
        return self.but(pick=self._choose(options, self.pick_losses, confidence))

    def with_blend(self, options: list[NeighbourRule], confidence: float) -> Self:
        """Choose the blend's rule. If the pick pays, the blend need only do better than it."""
        rows, first, pick = self.validation.examples, options[0], self.policy.pick
        leads = pick and rows.mean(self.blend_losses(first) - self.pick_losses(pick)) < 0
        chosen = self._choose(options, self.blend_losses, confidence)
        return self.but(blend=chosen or (first if leads else None))

    def picks(self, by: NeighbourRule | None) -> np.ndarray:
        ranking = np.vstack([near.ranking(by, self.policy) for near in self.chunks])
        return self.validation.examples.first_answering(ranking)

    def pick_losses(self, by: NeighbourRule | None) -> np.ndarray:
        charged = self.validation.examples.errors + self.policy.penalties
        return np.asarray(charged[np.arange(len(charged)), self.picks(by)])

    def blend_losses(self, by: NeighbourRule | None) -> np.ndarray:
        if by is None:
            return self.pick_losses(None)
        blends = np.concatenate([np.asarray(near.blend(by, self.policy)) for near in self.chunks])
        return self.chunks[0].loss(self.validation.examples.label, blends)

    def _choose(
        self,
        options: list[NeighbourRule],
        losses_of: Callable[[NeighbourRule | None], np.ndarray],
        confidence: float,
    ) -> NeighbourRule | None:
        """Take the first option unless another is better, and none unless it beats the single best.

        On few validation rows the bare minimum is often a fluke, so each gain must be significant.
        """
        tunes, tuning = ~self.validation.calibrates, self.validation.tuning
        losses = {option: losses_of(option) for option in options}
        best = min(options, key=lambda option: float(tuning.mean(losses[option][tunes])))
        strict = corrected(confidence, len(options))
        is_ahead = is_real((losses[options[0]] - losses[best])[tunes], tuning, strict)
        chosen, confidence = (best, strict) if is_ahead else (options[0], confidence)
        pays = is_real(losses_of(None) - losses[chosen], self.validation.examples, confidence)
        return chosen if pays else None
