"""Search the FAISS index of train embeddings, alike for any size of batch."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import faiss
import numpy as np
from faiss.contrib.inspect_tools import get_invlist
from faiss.contrib.ivf_tools import replace_ivf_quantizer

from personas import gpu
from personas.neighbours import on_gpu
from personas.neighbours.on_gpu import GpuSearch

_FAISS: Any = faiss  # its type stubs are incomplete


@dataclass(frozen=True)
class Neighbours:
    """Hold positions in the index, nearest first, and their squared distances."""

    positions: np.ndarray
    distances: np.ndarray


@dataclass(frozen=True)
class NeighbourIndex:
    index: Any
    gpu_search: GpuSearch | None = None

    @classmethod
    def exact(cls, embeddings: np.ndarray) -> "NeighbourIndex":
        index = faiss.IndexFlatL2(embeddings.shape[1])
        index.add(embeddings)
        return cls(index)

    @classmethod
    def open(cls, path: str, device: str) -> "NeighbourIndex":
        """Map the file into memory for a machine's workers to share, and copy it to any GPU."""
        mapped = faiss.read_index(path, faiss.IO_FLAG_MMAP_IFC)
        is_beyond = getattr(mapped, "nprobe", 0) > on_gpu.LIMIT
        if is_beyond or not on_gpu.is_usable(device, is_required=False):
            return cls(mapped)
        own = faiss.read_index(path)
        if hasattr(own, "nlist"):  # a GPU takes no graph of centres, and needs none
            drop_graph(own)
        try:
            return cls(mapped, GpuSearch(on_gpu.to_gpu(own), device))
        except on_gpu.FAULTS as error:
            gpu.give_up("FAISS", error, device)
            return cls(mapped)

    @classmethod
    def from_bytes(cls, content: bytes) -> "NeighbourIndex":
        return cls(faiss.deserialize_index(np.frombuffer(content, np.uint8)))

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()  # `serialize_index` would hold three copies at once
        faiss.write_index(self.index, _FAISS.PyCallbackIOWriter(buffer.write))
        return buffer.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it without its copy on a GPU, which belongs to this process."""
        return self.from_bytes, (self.to_bytes(),)

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the rows that it holds, and their embeddings."""
        if not hasattr(self.index, "nlist"):
            return np.arange(self.index.ntotal), self.index.reconstruct_n(0, self.index.ntotal)
        positions, codes = map(np.concatenate, zip(*self._lists(), strict=True))
        return positions, codes.view(np.float32)

    def keeping(self, kept: np.ndarray) -> "NeighbourIndex":
        """Return a copy with only the rows of this mask, whose positions close up."""
        if kept.all():
            return self
        if not hasattr(self.index, "nlist"):
            return NeighbourIndex.exact(self.entries()[1][kept])
        closed_up = kept.cumsum() - 1

        def shortened(positions: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            stays = kept[positions]
            return closed_up[positions[stays]], codes[stays]

        return self._with_lists(starmap(shortened, self._lists()))

    def extended(self, embeddings: np.ndarray, positions: np.ndarray) -> "NeighbourIndex":
        """Return a copy with more rows. In an exact index, their positions must run on."""
        if not hasattr(self.index, "nlist"):
            return NeighbourIndex.exact(np.vstack([self.entries()[1], embeddings]))
        more = self._with_lists([])
        more.index.add_with_ids(embeddings, positions)
        return self._with_lists(
            (np.concatenate([old[0], new[0]]), np.vstack([old[1], new[1]]))
            for old, new in zip(self._lists(), more._lists(), strict=True)
        )

    def _with_lists(self, lists: Iterable[tuple[np.ndarray, np.ndarray]]) -> "NeighbourIndex":
        """Return an IVF index with the same centres, and these `_lists`.

        Each is filled in one step. A list that FAISS grows row by row takes up to twice the memory.
        """
        old = self.index
        # A copy, since the old centres may be mapped from a file.
        centres = self.from_bytes(NeighbourIndex(old.quantizer).to_bytes()).index
        new = _FAISS.IndexIVFFlat(centres, old.d, old.nlist)
        new.nprobe = old.nprobe
        for at, (positions, codes) in enumerate(lists):
            new.ntotal += len(positions)
            new.invlists.add_entries(at, len(positions), *map(faiss.swig_ptr, (positions, codes)))
        return NeighbourIndex(new)

    def _lists(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the positions in each list of an IVF index, and their embeddings as bytes."""
        return (get_invlist(self.index.invlists, at) for at in range(self.index.nlist))

    def search_quickly(self, queries: np.ndarray, k: int) -> Neighbours:
        """Search an exact index, where it does no harm that rounding follows the batch."""
        distances, positions = self.index.search(queries, k)
        return Neighbours(positions, distances.clip(0))

    def search(self, queries: np.ndarray, k: int, visible: np.ndarray | None = None) -> Neighbours:
        """Find `k` real neighbours for each query, or every row of a smaller index.

        `visible` is a mask by position, and limits the search to those rows.
        """
        k = min(k, self.index.ntotal, k if visible is None else int(visible.sum()))
        if k == 0:
            return Neighbours(np.empty((len(queries), 0), int), np.empty((len(queries), 0), "f4"))
        among = _among(visible)
        probes, lists = (getattr(self.index, name, 0) for name in ("nprobe", "nlist"))
        with _direct_distances():
            if among is not None:
                only = _FAISS.SearchParametersIVF(nprobe=probes, sel=among)
                distances, positions = self.index.search(queries, k, params=only)
            else:
                found = self.gpu_search.search(queries, k) if self.gpu_search else None
                distances, positions = found or self.index.search(queries, k)
            # The probed lists may have held too few rows.
            while (short := positions[:, -1] < 0).any() and probes < lists:
                wider = _probing(probes := 4 * probes, among)
                distances[short], positions[short] = self.index.search(
                    queries[short], k, params=wider
                )
        return Neighbours(positions, distances.clip(0))


@dataclass(frozen=True)
class JoinedIndex:
    """Search several indexes as one. Positions run on from each into the next."""

    parts: list[tuple[NeighbourIndex, np.ndarray]]  # each with the mask of its visible rows

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the visible rows, and their embeddings."""
        start, found = 0, []
        for index, visible in self.parts:
            positions, embeddings = index.entries()
            found.append((start + positions[visible[positions]], embeddings[visible[positions]]))
            start += len(visible)
        positions, embeddings = map(np.concatenate, zip(*found, strict=True))
        return positions, embeddings

    def search(self, queries: np.ndarray, k: int) -> Neighbours:
        starts = np.cumsum([0, *(len(visible) for _, visible in self.parts)])
        found = [index.search(queries, k, visible) for index, visible in self.parts]
        distances = np.hstack([each.distances for each in found])
        positions = np.hstack([each.positions + starts[at] for at, each in enumerate(found)])
        # An index holds only so many equal rows, so hiding those can leave a search short.
        real = np.hstack([each.positions >= 0 for each in found]).sum(axis=1).min()
        order = distances.argsort(axis=1, kind="stable")[:, : min(k, real)]
        return Neighbours(*(np.take_along_axis(each, order, 1) for each in (positions, distances)))


def _among(visible: np.ndarray | None) -> Any:
    if visible is None or visible.all():
        return None
    return _FAISS.IDSelectorBitmap(np.packbits(visible, bitorder="little"))


def _probing(lists: int, among: Any) -> Any:
    centres = _FAISS.SearchParametersHNSW(efSearch=lists)
    return _FAISS.SearchParametersIVF(nprobe=lists, quantizer_params=centres, sel=among)


@contextmanager
def _direct_distances() -> Iterator[None]:
    """Make FAISS compute distances without BLAS, inside this block.

    FAISS gives large batches to BLAS, which rounds differently: picks would follow batches.
    """
    threshold = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = 2**31 - 1
    try:
        yield
    finally:
        faiss.cvar.distance_compute_blas_threshold = threshold


def drop_graph(index: Any) -> None:
    """Have an IVF index measure all of its centres, in place of walking their graph."""
    replace_ivf_quantizer(index, faiss.IndexFlatL2(index.d))
