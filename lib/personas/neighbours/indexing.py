"""Build the FAISS index of train embeddings: exact when small, IVF when large.

An IVF index sorts the rows into lists by their nearest centre, and a search reads only a few
lists. Short lists save most, but then the centres are many, so an HNSW graph finds those.
"""

import math
from functools import partial
from typing import Any

import faiss
import numpy as np
import pandas as pd
from faiss.contrib.ivf_tools import add_preassigned, replace_ivf_quantizer

from personas.config import IndexSettings
from personas.errors import SettingsError
from personas.neighbours.index import NeighbourIndex, to_gpu
from personas.parallel import ParallelMap

_ROWS_A_CENTRE, _ROUNDS = 40, 4  # of k-means
_LINKS = 16  # of a centre in the graph
_GRAPH_SHARE = 0.02  # to find more of the centres, it is faster to measure them all
_PART_ROWS = 110_000  # a worker's


def build_index(
    embeddings: np.ndarray,
    queries: np.ndarray,
    k: int,
    settings: IndexSettings,
    device: str,
    parallel_map: ParallelMap = map,
) -> tuple[NeighbourIndex, dict[str, Any]]:
    """The index and what was measured. An IVF index probes as few lists as meet the recall."""
    rows, on_gpu = len(embeddings), uses_gpu(device)
    facts = {"rows": rows, "device": "cuda" if on_gpu else "cpu"}
    if rows <= max(settings.exact_rows, 2 * _ROWS_A_CENTRE):
        return NeighbourIndex.exact(embeddings), {"kind": "exact", "recall": 1.0, **facts}

    kept = _without_surplus_duplicates(embeddings, k + 1)  # a train row also finds itself
    fill = _filled_on_gpu if on_gpu else partial(_filled_by_workers, parallel_map)
    built = NeighbourIndex(index := fill(embeddings[kept], kept))
    nearest = parallel_map(partial(_nearest_distances, queries, k), _parts(embeddings))
    farthest = np.sort(np.hstack(list(nearest)))[:, :k][:, -1:]

    def recall() -> float:
        # By distance, because any of several equally near rows is a right answer.
        return float((built.search(queries, k).distances <= farthest * (1 + 1e-5)).mean())

    graph: Any = faiss.downcast_index(index.quantizer)
    while (measured := recall()) < settings.recall and index.nprobe < index.nlist:
        index.nprobe = min(math.ceil(index.nprobe * 1.25), index.nlist)
        graph.hnsw.efSearch = max(graph.hnsw.efSearch, index.nprobe)  # or it would find fewer
    if index.nprobe > _GRAPH_SHARE * index.nlist:
        replace_ivf_quantizer(index, faiss.IndexFlatL2(index.d))
        measured = recall()
    return built, {"kind": f"IVF{index.nlist}, {index.nprobe} probed", "recall": measured, **facts}


def uses_gpu(device: str) -> bool:
    available = device != "cpu" and faiss.get_num_gpus() > 0
    if device == "cuda" and not available:
        raise SettingsError("device is cuda, and FAISS finds no GPU; set device to auto or cpu")
    return bool(available)


def _filled_on_gpu(embeddings: np.ndarray, positions: np.ndarray) -> Any:
    sample, centres = _first_centres(embeddings)
    on_gpu = to_gpu(faiss.index_factory(centres.shape[1], f"IVF{len(centres)},Flat"))
    on_gpu.train(sample)
    on_gpu.add_with_ids(embeddings, positions)
    index: Any = faiss.index_gpu_to_cpu(on_gpu)  # only this form can be saved
    replace_ivf_quantizer(index, _graph(index.quantizer.reconstruct_n(0, index.nlist)))
    return index


def _filled_by_workers(
    parallel_map: ParallelMap, embeddings: np.ndarray, positions: np.ndarray
) -> Any:
    """FAISS's own k-means and `add` would leave the executors idle."""

    def lists_of(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return np.concatenate(list(parallel_map(partial(_nearest_centres, centres), _parts(rows))))

    sample, centres = _first_centres(embeddings)
    for _ in range(_ROUNDS):
        centres = pd.DataFrame(sample).groupby(lists_of(sample, centres)).mean().to_numpy()
    index = faiss.IndexIVFFlat(_graph(centres), centres.shape[1], len(centres))
    add_preassigned(index, embeddings, lists_of(embeddings, centres), positions)
    return index


def _first_centres(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sample for k-means, and the rows of it that it starts from."""
    rows = len(embeddings)
    wanted = min(8 * math.isqrt(rows) * _ROWS_A_CENTRE, rows)
    sample = embeddings[np.random.default_rng(0).choice(rows, wanted, replace=False)]
    return sample, np.unique(sample[::_ROWS_A_CENTRE], axis=0)


def _graph(centres: np.ndarray) -> Any:
    graph = faiss.IndexHNSWFlat(centres.shape[1], _LINKS)
    graph.add(centres)
    return graph


def _parts(embeddings: np.ndarray) -> list[np.ndarray]:
    return np.array_split(embeddings, math.ceil(len(embeddings) / _PART_ROWS))


def _nearest_centres(centres: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    return np.asarray(_graph(centres).assign(embeddings, 1)[:, 0])


def _nearest_distances(queries: np.ndarray, k: int, embeddings: np.ndarray) -> np.ndarray:
    return NeighbourIndex.exact(embeddings).search(queries, k).distances


def _without_surplus_duplicates(embeddings: np.ndarray, most: int) -> np.ndarray:
    """Equal rows would fill one list, and a search would scan them all to return the first."""
    point = pd.util.hash_pandas_object(pd.DataFrame(embeddings), index=False)
    return np.flatnonzero(point.groupby(point, sort=False).cumcount() < most)
