"""Keep the model as it was before it took in the validation and test rows."""

from dataclasses import dataclass

from personas.neighbours.index import NeighbourIndex
from personas.neighbours.neighbourhoods import IndexedRows
from personas.pool.pool import Pool


@dataclass(frozen=True)
class Measured:
    """Only these parts can be judged on held-out rows. None stands for the part that is served."""

    pool: Pool | None
    neighbours: tuple[NeighbourIndex, IndexedRows] | None
