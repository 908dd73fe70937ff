"""Build the FAISS index of train embeddings: exact when small, IVF when large.

An IVF index sorts the rows into lists by their nearest centre, and a search reads only a few
lists. Short lists save most, but then the centres are many, so an HNSW graph finds those.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
import pandas as pd
from faiss.contrib.ivf_tools import add_preassigned, replace_ivf_quantizer

from personas import caps, gpu
from personas.config import IndexSettings
from personas.neighbours import on_gpu
from personas.neighbours.index import NeighbourIndex, drop_graph
from personas.parallel import ParallelMap

RECALL_QUERIES = 300

_ROWS_A_CENTRE, _ROUNDS = 40, 4  # of k-means
_LINKS = 16  # of a centre in the graph
_GRAPH_SHARE = 0.02  # to find more of the centres, it is faster to measure them all

_Measure = Callable[[np.ndarray], np.ndarray]  # each query's least distances to some embeddings


def build_index(
    embeddings: np.ndarray,
    queries: np.ndarray,
    k: int,
    settings: IndexSettings,
    device: str,
    parallel_map: ParallelMap = map,
) -> tuple[NeighbourIndex, dict[str, Any]]:
    """Return the index and what was measured. An IVF index probes as few lists as it can."""
    rows, has_gpu = len(embeddings), on_gpu.is_usable(device, is_required=True)
    if rows <= max(settings.exact_rows, 2 * _ROWS_A_CENTRE):
        facts = {"kind": "exact", "rows": rows, "device": "cpu", "recall": 1.0}  # by definition
        return NeighbourIndex.exact(embeddings), facts

    kept = _without_surplus_duplicates(embeddings, k + 1)  # a train row also finds itself
    embeddings = embeddings if len(kept) == rows else embeddings[kept]  # which is a copy
    given = embeddings, kept, partial(_nearest_distances, queries, k)
    filled = _filled_on_gpu(device, *given) if has_gpu else None
    index, nearest = filled or _filled_by_workers(parallel_map, *given)
    built, farthest = NeighbourIndex(index), np.sort(nearest)[:, :k][:, -1:]

    def recall() -> float:
        # By distance, because any of several equally near rows is a right answer.
        return float((built.search(queries, k).distances <= farthest * (1 + 1e-5)).mean())

    graph: Any = faiss.downcast_index(index.quantizer)
    while (measured := recall()) < settings.recall and index.nprobe < index.nlist:
        index.nprobe = min(math.ceil(index.nprobe * 1.25), index.nlist)
        graph.hnsw.efSearch = max(graph.hnsw.efSearch, index.nprobe)  # or it would find fewer
    if index.nprobe > _GRAPH_SHARE * index.nlist:
        drop_graph(index)
        measured = recall()
    kind, built_on = f"IVF{index.nlist}, {index.nprobe} probed", "cuda" if filled else "cpu"
    return built, {"kind": kind, "rows": rows, "device": built_on, "recall": measured}


def with_more_rows(index: NeighbourIndex, rows: int, more: np.ndarray, k: int) -> NeighbourIndex:
    """Add embeddings to an index of so many rows. The lists keep their centres."""
    is_exact = not hasattr(index.index, "nlist")
    kept = np.arange(len(more)) if is_exact else _without_surplus_duplicates(more, k + 1)
    return index.extended(more[kept], rows + kept)


def _filled_on_gpu(
    device: str, embeddings: np.ndarray, positions: np.ndarray, measure: _Measure
) -> tuple[Any, np.ndarray] | None:
    sample, centres = _first_centres(embeddings)
    try:
        filled = on_gpu.to_gpu(faiss.index_factory(centres.shape[1], f"IVF{len(centres)},Flat"))
        filled.train(sample)
        filled.add_with_ids(embeddings, positions)
    except on_gpu.FAULTS as error:
        gpu.give_up("FAISS", error, device)
        return None
    index: Any = faiss.index_gpu_to_cpu(filled)  # only this form can be saved
    replace_ivf_quantizer(index, _graph(index.quantizer.reconstruct_n(0, index.nlist)))
    return index, measure(embeddings)


def _filled_by_workers(
    parallel_map: ParallelMap, embeddings: np.ndarray, positions: np.ndarray, measure: _Measure
) -> tuple[Any, np.ndarray]:
    """Build an IVF index, with the costly steps spread over the workers.

    FAISS's own k-means and `add` would leave the executors idle.
    """
    sample, centres = _first_centres(embeddings)
    for _ in range(_ROUNDS):
        lists = parallel_map(partial(_nearest_centres, _graph(centres)), _parts(sample))
        centres = pd.DataFrame(sample).groupby(np.concatenate(list(lists))).mean().to_numpy()
    graph = _graph(centres)
    # One pass does both, so that the embeddings travel to the workers once.
    both = parallel_map(
        lambda part: (_nearest_centres(graph, part), measure(part)), _parts(embeddings)
    )
    lists, measured = zip(*both, strict=True)
    index = faiss.IndexIVFFlat(graph, centres.shape[1], len(centres))
    add_preassigned(index, embeddings, np.concatenate(lists), positions)
    return index, np.hstack(measured)


def _first_centres(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sample for k-means, and the rows of it that it starts from."""
    rows = len(embeddings)
    wanted = min(8 * math.isqrt(rows) * _ROWS_A_CENTRE, rows)
    sample = embeddings[np.random.default_rng(0).choice(rows, wanted, replace=False)]
    return sample, np.unique(sample[::_ROWS_A_CENTRE], axis=0)


def _graph(centres: np.ndarray) -> Any:
    graph = faiss.IndexHNSWFlat(centres.shape[1], _LINKS)
    graph.add(centres)
    return graph


def _parts(embeddings: np.ndarray) -> list[np.ndarray]:
    return np.array_split(embeddings, math.ceil(len(embeddings) / caps.INDEXING_TASK_ROWS))


def _nearest_centres(graph: Any, embeddings: np.ndarray) -> np.ndarray:
    return np.asarray(graph.assign(embeddings, 1)[:, 0])


def _nearest_distances(queries: np.ndarray, k: int, embeddings: np.ndarray) -> np.ndarray:
    return NeighbourIndex.exact(embeddings).search(queries, k).distances


def _without_surplus_duplicates(embeddings: np.ndarray, most: int) -> np.ndarray:
    """Return the positions of the rows to index, with at most so many for each embedding.

    Equal rows would fill one list, and a search would scan them all to return the first.
    """
    point = pd.util.hash_pandas_object(pd.DataFrame(embeddings), index=False)
    return np.flatnonzero(point.groupby(point, sort=False).cumcount() < most)
