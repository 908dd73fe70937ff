"""Let a selector learn from its validation and test rows too, once they have done their work."""

from dataclasses import replace

import numpy as np

from personas.config import Settings
from personas.model.selector import Selector
from personas.neighbours.indexing import RECALL_QUERIES, build_index
from personas.neighbours.neighbourhoods import IndexedRows
from personas.parallel import ParallelMap
from personas.tasks.examples import Examples


def with_held_rows(
    selector: Selector,
    embeddings: np.ndarray,
    held: Examples,
    keys: np.ndarray | None,
    settings: Settings,
    parallel_map: ParallelMap = map,
) -> Selector:
    """Index the held rows beside the train rows, whose `embeddings` these are.

    No member had seen a held row, so its residual is as honest as a train row's.
    """
    placed, errors, residual, weight = selector.space.entries(held, is_train=False)
    is_weighted = selector.indexed.weight is not None
    more = IndexedRows(errors, residual, weight if is_weighted else None, keys, held.label)
    index, _ = build_index(
        np.vstack([embeddings, placed]),
        placed[:RECALL_QUERIES],
        selector.policy.widest_k,
        settings.index,
        settings.device,
        parallel_map,
    )
    return replace(selector, index=index, indexed=selector.indexed.joined(more))
