"""Hold rows in memory as arrays, and read them from a batch of any of a run's tables."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.ingest.packing import matrix
from personas.ingest.schema import plain


@dataclass(frozen=True)
class ByRow:
    """Slice and join a dataclass whose arrays each have one entry for each row."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        def taken(part: Any) -> Any:
            is_frame = isinstance(part, pd.DataFrame)
            return part.iloc[rows].reset_index(drop=True) if is_frame else part[rows]

        return replace(self, **{name: taken(part) for name, part in self._arrays().items()})

    def joined(self, later: Self) -> Self:
        """Put other rows after these. An array that one side lacks is dropped, but for weights."""
        sides, parts = (self, later), dict[str, Any]()
        for name in self._arrays().keys() | later._arrays().keys():
            both = [getattr(each, name) for each in sides]
            if name == "weight":
                both = [
                    np.ones(len(e)) if w is None else w for e, w in zip(sides, both, strict=True)
                ]
            parts[name] = None if any(each is None for each in both) else np.concatenate(both)
        return replace(self, **parts)

    def _arrays(self) -> dict[str, Any]:
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        return {n: own for n, own in parts.items() if isinstance(own, np.ndarray | pd.DataFrame)}


@dataclass(frozen=True)
class Rows(ByRow):
    """Hold labelled rows as a model takes them."""

    features: np.ndarray
    raw: pd.DataFrame  # the columns that users' own models read
    label: np.ndarray  # or its position among the classes
    weight: np.ndarray

    COLUMNS: ClassVar = ("features", "raw", "label", "class_number", "weight")  # that `of` reads

    @classmethod
    def of(cls, batch: pa.Table, **others: Any) -> Self:
        """Read a batch of the table `rows`. A subclass also takes its own fields."""
        return cls(*inputs_of(batch), label_of(batch), weight_of(batch), **others)


def inputs_of(batch: pa.Table) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the features and the raw columns."""
    return matrix(batch["features"]), raw_of(batch)


def raw_of(batch: pa.Table) -> pd.DataFrame:
    if "raw" not in batch.column_names:
        return pd.DataFrame(index=range(len(batch)))
    struct = plain(batch["raw"])
    return pa.table(struct.flatten(), [field.name for field in struct.type]).to_pandas()


def label_of(batch: pa.Table) -> np.ndarray:
    return np.asarray(batch["class_number" if "class_number" in batch.column_names else "label"])


def weight_of(batch: pa.Table) -> np.ndarray:
    return np.asarray(batch["weight"]) if "weight" in batch.column_names else np.ones(len(batch))


def by_algorithm(struct: pa.ChunkedArray) -> np.ndarray:
    """Stack a struct's fields, which are numbers or lists of them, along the second axis."""
    parts = (matrix(each) if pa.types.is_list(each.type) else each for each in struct.flatten())
    return np.stack([np.asarray(each) for each in parts], axis=1)
