"""The FAISS index of train embeddings: exact when small, IVF when large."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np
import pandas as pd

from personas.config import IndexSettings
from personas.errors import SettingsError

_POINTS_A_LIST = 40
_GPU_LIMIT = 2_048  # of k, and of the lists probed
_GPU_QUERIES = 2_000
_GPU_SCRATCH_BYTES = 256 << 20  # FAISS would take 1.5 GB in each worker


@dataclass(frozen=True)
class Neighbours:
    """Positions in the index, nearest first, and their squared distances."""

    positions: np.ndarray
    distances: np.ndarray


@dataclass(frozen=True)
class NeighbourIndex:
    index: Any
    on_gpu: Any = None

    @classmethod
    def exact(cls, embeddings: np.ndarray) -> "NeighbourIndex":
        index = faiss.IndexFlatL2(embeddings.shape[1])
        index.add(embeddings)
        return cls(index)

    @classmethod
    def open(cls, path: str, device: str) -> "NeighbourIndex":
        """Mapped into memory, so that a machine's workers share it; or copied to a GPU."""
        if device == "cpu" or faiss.get_num_gpus() == 0:
            return cls(faiss.read_index(path, faiss.IO_FLAG_MMAP_IFC))
        index = faiss.read_index(path)
        return cls(index, None if getattr(index, "nprobe", 0) > _GPU_LIMIT else _to_gpu(index))

    @classmethod
    def from_bytes(cls, content: bytes) -> "NeighbourIndex":
        return cls(faiss.deserialize_index(np.frombuffer(content, np.uint8)))

    def to_bytes(self) -> bytes:
        return bytes(faiss.serialize_index(self.index))

    def with_rows(self, positions: np.ndarray, embeddings: np.ndarray) -> "NeighbourIndex":
        """A copy with these rows at these positions, which may follow on from its last."""
        if not hasattr(self.index, "nlist"):
            rows = max(self.index.ntotal, positions.max() + 1)
            every = np.resize(self.index.reconstruct_n(0, self.index.ntotal), (rows, self.index.d))
            every[positions] = embeddings
            return self.exact(every)
        copy = self.from_bytes(self.to_bytes())  # a mapped index cannot be changed
        copy.index.remove_ids(positions)
        copy.index.add_with_ids(embeddings, positions)
        return copy

    def search_quickly(self, queries: np.ndarray, k: int) -> Neighbours:
        """For an exact index, where it does no harm that rounding follows the batch."""
        distances, positions = self.index.search(queries, k)
        return Neighbours(positions, distances.clip(0))

    def search(self, queries: np.ndarray, k: int) -> Neighbours:
        """`k` real neighbours a query, or every row of a smaller index."""
        k = min(k, self.index.ntotal)
        with _direct_distances():
            if self.on_gpu is None or k > _GPU_LIMIT:
                distances, positions = self.index.search(queries, k)
            else:
                distances, positions = self._search_on_gpu(queries, k)
            if (short := positions[:, -1] < 0).any():  # the probed lists held too few rows
                everywhere = faiss.SearchParametersIVF()
                everywhere.nprobe = self.index.nlist
                found = self.index.search(queries[short], k, params=everywhere)
                distances[short], positions[short] = found
        return Neighbours(positions, distances.clip(0))

    def _search_on_gpu(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """cuBLAS rounds by the shape of a product, so every search gets the same shape."""
        starts = range(0, len(queries), _GPU_QUERIES)
        padded = np.resize(queries, (len(starts), _GPU_QUERIES, queries.shape[1]))
        found = zip(*(self.on_gpu.search(each, k) for each in padded), strict=True)
        distances, positions = (np.vstack(parts)[: len(queries)] for parts in found)
        return distances, positions


def build_index(
    embeddings: np.ndarray, queries: np.ndarray, k: int, settings: IndexSettings, device: str
) -> tuple[NeighbourIndex, dict[str, Any]]:
    """The index and what was measured. An IVF index probes as few lists as meet the recall."""
    rows, width = embeddings.shape
    lists = min(int(2 * math.sqrt(rows)), rows // _POINTS_A_LIST)
    is_exact = rows <= settings.exact_rows or lists < 2
    index: Any = faiss.index_factory(width, "Flat" if is_exact else f"IVF{lists},Flat")
    if not is_exact:
        index.cp.niter = 10
    on_gpu = uses_gpu(device)
    if on_gpu:
        index = _to_gpu(index)
    if is_exact:
        index.add(embeddings)
    else:
        index.train(np.ascontiguousarray(embeddings[:: max(rows // (lists * 64), 1)]))
        kept = _without_surplus_twins(embeddings, k + 1)  # a train row also finds itself
        index.add_with_ids(embeddings[kept], kept)
    if on_gpu:
        index = faiss.index_gpu_to_cpu(index)  # only this form can be saved

    built = NeighbourIndex(index)
    with _direct_distances():
        farthest = faiss.knn(queries, embeddings, min(k, rows))[0][:, -1:]

    def recall() -> float:
        # By distance, because any of several equally near rows is a right answer.
        return float((built.search(queries, k).distances <= farthest * (1 + 1e-5)).mean())

    while (measured := recall()) < settings.recall and not is_exact and index.nprobe < lists:
        index.nprobe = min(math.ceil(index.nprobe * 1.5), lists)
    return built, {
        "kind": "exact" if is_exact else f"IVF{lists}, {index.nprobe} probed",
        "rows": rows,
        "recall": measured,
        "device": "cuda" if on_gpu else "cpu",
    }


def _without_surplus_twins(embeddings: np.ndarray, most: int) -> np.ndarray:
    """Equal rows would fill one list, and a search would scan them all to return the first."""
    point = pd.util.hash_pandas_object(pd.DataFrame(embeddings), index=False)
    return np.flatnonzero(point.groupby(point, sort=False).cumcount() < most)


def uses_gpu(device: str) -> bool:
    available = device != "cpu" and faiss.get_num_gpus() > 0
    if device == "cuda" and not available:
        raise SettingsError("device is cuda, and FAISS finds no GPU; set device to auto or cpu")
    return bool(available)


def _to_gpu(index: Any) -> Any:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_GPU_SCRATCH_BYTES)
    resources.setPinnedMemory(0)  # 256 MiB of the host's in each worker, for very large batches
    return faiss.index_cpu_to_gpu(resources, 0, index)


@contextmanager
def _direct_distances() -> Iterator[None]:
    """FAISS gives large batches to BLAS, which rounds differently: picks would follow batches."""
    threshold = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = 2**31 - 1
    try:
        yield
    finally:
        faiss.cvar.distance_compute_blas_threshold = threshold
