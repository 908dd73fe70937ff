"""Keep the model as it was before it took in the validation and test rows."""

from dataclasses import dataclass, replace

import numpy as np

from personas.model.selector import Selector
from personas.neighbours.index import NeighbourIndex
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.policy import Policy
from personas.neighbours.space import Space
from personas.pool.pool import Pool


@dataclass(frozen=True)
class Measured:
    """Only these parts can be judged on held-out rows. None stands for the part that is served."""

    pool: Pool | None
    neighbours: tuple[NeighbourIndex, IndexedRows] | None
    policy: Policy
    least_probability: np.ndarray | float
    space: Space | None = None

    @classmethod
    def of(cls, pool: Pool | None, selector: Selector, served: Selector) -> "Measured":
        assert isinstance(selector.index, NeighbourIndex)
        neighbours = None if served.index is selector.index else (selector.index, selector.indexed)
        space = None if served.space is selector.space else selector.space
        return cls(pool, neighbours, selector.policy, selector.decision.least_probability, space)

    def selector(self, served: Selector) -> Selector:
        index, indexed = self.neighbours or (served.index, served.indexed)
        decision = replace(served.decision, least_probability=self.least_probability)
        served = replace(served, index=index, indexed=indexed, space=self.space or served.space)
        return replace(served, policy=self.policy, decision=decision)
