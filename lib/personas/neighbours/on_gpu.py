"""Copy a FAISS index to a GPU, and search it there for as long as the memory allows."""

from dataclasses import dataclass, field
from typing import Any

import faiss
import numpy as np

from personas import gpu

LIMIT = 2_048  # of k, and of the lists probed
FAULTS = (RuntimeError, MemoryError)  # as which FAISS reports a lack of memory

_QUERIES, _FEWEST_QUERIES, _SHRINKING = 2_000, 30, 8
_SCRATCH_BYTES = 256 << 20  # FAISS would take 1.5 GB in each worker


@dataclass
class GpuSearch:
    index: Any
    device: str  # the setting
    queries: int = _QUERIES  # in one part
    number: int = field(default_factory=gpu.given_number)  # of the GPU that holds the index

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Return distances and positions, or None where the CPU has to take over."""
        while k <= LIMIT and self.queries >= _FEWEST_QUERIES:
            try:
                if self.number != gpu.given_number():  # a worker's next task may get another
                    self.index = to_gpu(faiss.index_gpu_to_cpu(self.index))
                    self.number = gpu.given_number()
                return self._in_parts(queries, k)
            except FAULTS as error:
                if self.queries // _SHRINKING < _FEWEST_QUERIES:
                    gpu.give_up("FAISS", error, self.device)
                self.queries //= _SHRINKING
        return None

    def _in_parts(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Search on the GPU, in parts that are padded to one size.

        cuBLAS rounds by the shape of a product, so every part gets the same shape.
        """
        parts = len(range(0, len(queries), self.queries))
        padded = np.resize(queries, (parts, self.queries, queries.shape[1]))
        found = zip(*(self.index.search(each, k) for each in padded), strict=True)
        distances, positions = (np.vstack(each)[: len(queries)] for each in found)
        return distances, positions


def is_usable(device: str, is_required: bool) -> bool:
    """Tell whether FAISS can use a GPU.

    The CPU's build of FAISS needs no trial, unless a GPU is required of it.
    """
    may_have_one = hasattr(faiss, "StandardGpuResources") or (is_required and device == "cuda")
    return may_have_one and gpu.is_usable("FAISS", device, is_required)


def to_gpu(index: Any) -> Any:
    """Copy an index to the GPU of this task, or else to the machine's first."""
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_SCRATCH_BYTES)
    resources.setPinnedMemory(0)  # 256 MiB of the host's in each worker, for very large batches
    return faiss.index_cpu_to_gpu(resources, gpu.given_number(), index)
