"""Define the fields of a training batch.

It travels as one array, and its fields are views of that.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

_EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class PairBatch(Generic[Array]):
    """Hold pairs of rows. Packed, they have the shape (pairs, 2 ends, columns + targets + 2)."""

    inputs: Array  # (pairs, 2, columns)
    targets: Array  # (pairs, 2, targets)
    weight: Array  # (pairs, 2)
    is_positive: Array  # (pairs,), as 1 or 0

    @classmethod
    def of(cls, packed: Array, columns: int) -> "PairBatch[Array]":
        inputs, targets = packed[..., :columns], packed[..., columns:-2]
        return cls(inputs, targets, weight=packed[..., -2], is_positive=packed[:, 0, -1])


def pack_pairs(
    left: np.ndarray, right: np.ndarray, is_positive: np.ndarray, weight: np.ndarray | None = None
) -> np.ndarray:
    """Pack a `PairBatch`. `left` and `right` hold each end's inputs and then its targets."""
    weight = np.ones((len(left), 2)) if weight is None else weight
    ends = [
        np.column_stack([end, weight[:, at], is_positive]) for at, end in enumerate((left, right))
    ]
    return np.stack(ends, axis=1).astype(np.float32)


@dataclass(frozen=True)
class RowBatch(Generic[Array]):
    """Hold rows that are each other's candidates.

    Packed, they are (rows, columns + targets + 3).
    """

    inputs: Array  # (rows, columns)
    targets: Array  # (rows, targets)
    weight: Array
    block: Array  # the row's group or period
    content: Array  # a hash, which duplicates share

    @classmethod
    def of(cls, packed: Array, columns: int) -> "RowBatch[Array]":
        inputs, targets = packed[:, :columns], packed[:, columns:-3]
        return cls(inputs, targets, packed[:, -3], block=packed[:, -2], content=packed[:, -1])


def pack_rows(rows: RowBatch[np.ndarray]) -> np.ndarray:
    """Pack a `RowBatch` in single precision."""
    tags = (each % _EXACT_IN_FLOAT32 for each in (rows.block, rows.content))
    return np.column_stack([rows.inputs, rows.targets, rows.weight, *tags]).astype(np.float32)
