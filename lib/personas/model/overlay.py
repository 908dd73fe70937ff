"""Hold what late labels add to a trained model. The trained part is never changed."""

from dataclasses import dataclass, replace

import numpy as np

from personas.model.corrector import Corrector
from personas.model.selector import Selector
from personas.neighbours.index import JoinedIndex, NeighbourIndex
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.novelty import Novelty
from personas.neighbours.policy import Policy
from personas.pool.in_time.level import Level


@dataclass(frozen=True)
class Overlay:
    """Hold late rows as more neighbours, and the calibration that goes with them."""

    index: NeighbourIndex | None  # None if rows were only withdrawn
    indexed: IndexedRows
    replaced: np.ndarray  # the positions of trained rows that were corrected or withdrawn
    policy: Policy
    novelty: Novelty
    least_probability: np.ndarray | float
    loss_factor: float
    corrector: Corrector | None = None
    recent_loss: float | None = None  # on the newest rows, by a model that had not seen them
    relief: float = 1  # the share of the expected loss that those rows bear out, at most 1
    level: Level | None = None  # the pool's, with the periods of the late rows

    def on(self, trained: Selector) -> Selector:
        decision = replace(
            trained.decision, least_probability=self.least_probability, loss_factor=self.loss_factor
        )
        return replace(
            trained,
            index=self.index_with(trained, np.ones(len(self.indexed.errors), bool)),
            indexed=trained.indexed.joined(self.indexed),
            policy=self.policy,
            novelty=self.novelty,
            decision=decision,
        )

    def index_with(self, trained: Selector, visible: np.ndarray) -> JoinedIndex:
        """Return the trained rows that still hold, and the `visible` late ones."""
        assert isinstance(trained.index, NeighbourIndex)
        holds = np.ones(len(trained.indexed.errors), bool)
        holds[self.replaced] = False
        return JoinedIndex(
            [(trained.index, holds), *([(self.index, visible)] if self.index else [])]
        )
