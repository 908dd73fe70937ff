"""Keep the model as it was before it took in the validation and test rows."""

from dataclasses import dataclass, replace

import numpy as np

from personas.model.selector import Selector
from personas.neighbours.index import NeighbourIndex
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.policy import Policy
from personas.pool.pool import Pool


@dataclass(frozen=True)
class Measured:
    """Only these parts can be judged on held-out rows. None stands for the part that is served."""

    pool: Pool | None
    neighbours: tuple[NeighbourIndex, IndexedRows] | None
    policy: Policy
    least_probability: np.ndarray | float

    @classmethod
    def of(cls, pool: Pool | None, selector: Selector, has_own_index: bool) -> "Measured":
        assert isinstance(selector.index, NeighbourIndex)
        neighbours = (selector.index, selector.indexed) if has_own_index else None
        return cls(pool, neighbours, selector.policy, selector.decision.least_probability)

    def selector(self, served: Selector) -> Selector:
        index, indexed = self.neighbours or (served.index, served.indexed)
        decision = replace(served.decision, least_probability=self.least_probability)
        return replace(served, index=index, indexed=indexed, policy=self.policy, decision=decision)
