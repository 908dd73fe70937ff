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
    """Keep the parts of a model as they were before it learnt from the held-out rows.

    Only these parts can be judged on held-out rows. None stands for the part that is served.
    """

    pool: Pool | None
    neighbours: tuple[NeighbourIndex, IndexedRows] | None  # if it has an index of its own
    policy: Policy
    least_probability: np.ndarray | float
    space: Space | None = None
    indexed_rows: int | None = None  # if its index is only the first rows of the served one

    @classmethod
    def of(cls, pool: Pool | None, selector: Selector, served: Selector) -> "Measured":
        rows = None if served.index is selector.index else len(selector.indexed)
        space = None if served.space is selector.space else selector.space
        return cls(pool, None, selector.policy, selector.decision.least_probability, space, rows)

    def selector(self, served: Selector) -> Selector:
        index, indexed = self.neighbours or (served.index, served.indexed)
        if rows := self.indexed_rows:
            assert isinstance(index, NeighbourIndex)
            index, indexed = index.keeping(np.arange(len(indexed)) < rows), indexed[:rows]
        decision = replace(served.decision, least_probability=self.least_probability)
        served = replace(served, index=index, indexed=indexed, space=self.space or served.space)
        return replace(served, policy=self.policy, decision=decision)
