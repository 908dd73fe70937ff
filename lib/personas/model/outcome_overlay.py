"""Hold what late outcomes add to a trained router. The trained part is never changed."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from personas.ensemble.decision import Decision
from personas.model.selector import Selector
from personas.neighbours.novelty import Novelty
from personas.neighbours.policy import Policy
from personas.neighbours.revision import Revision
from personas.routing.budget import Budgeting
from personas.routing.exploration import Experience


@dataclass(frozen=True)
class OutcomeOverlay:
    added: tuple[str, ...]  # the algorithms that have joined the pool
    revision: Revision
    experience: Experience
    policy: Policy
    decision: Decision
    novelty: Novelty
    budgeting: Budgeting | None

    # What late labels would also say.
    corrector: ClassVar[None] = None
    recent_loss: ClassVar[None] = None
    relief: ClassVar[float] = 1

    def on(self, trained: Selector) -> Selector:
        errors = self.revision.extended(trained.indexed.errors).astype(np.float32)
        return replace(
            trained,
            indexed=replace(trained.indexed, errors=errors),
            revision=self.revision,
            uneven_experience=self.experience,
            policy=self.policy,
            decision=self.decision,
            novelty=self.novelty,
            budgeting=self.budgeting,
        )
