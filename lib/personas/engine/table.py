"""Define a table of any size, and the few things that can be done with one.

A stage's own logic is a plain function on Arrow batches, which `Table.map` applies. All else here
only filters, samples, groups or joins rows. `spark/table.py` does that on a cluster.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.engine import batches
from personas.engine.batches import Columns, Comparison

Types = Mapping[str, pa.DataType]
Step = Callable[[Iterable[pa.Table]], Iterator[pa.Table]]  # from one task's batches to new ones
Figure = tuple[Literal["count", "sum", "mean", "min", "max", "first"], str]  # and of which column
ROWS: Figure = ("count", "*")


class Table(ABC):
    """Stand for rows of any number.

    Nothing is computed until they are collected, stashed or written.

    Where rows are put in order, `-name` means descending, and null is the lowest value.
    """

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def select(self, /, *names: str, **renamed: str) -> Self:
        """Keep these columns. `new="old"` keeps one under another name."""

    @abstractmethod
    def cast(self, types: Types) -> Self:
        """Convert some columns. A value that the new type cannot hold becomes null."""

    @abstractmethod
    def where(self, column: str, comparison: Comparison, value: Any) -> Self:
        """Keep the rows for which the comparison holds. Only `== None` holds for a null."""

    @abstractmethod
    def hashed(self, name: str, *keys: str, salt: str | int | None = None) -> Self:
        """Add a column with `hashing.xxhash64` of the keys."""

    @abstractmethod
    def drawn(self, name: str, *keys: str, salt: str) -> Self:
        """Add a column with `hashing.uniform` of the keys."""

    @abstractmethod
    def numbered(
        self, name: str, within: Sequence[str], order: Sequence[str], prefix: str | None = None
    ) -> Self:
        """Add a column that counts from 1, in this order, among rows that are equal `within`.

        With a `prefix`, which is a column of text, each number is written after that.
        """

    @abstractmethod
    def stream(self, step: Step, schema: pa.Schema) -> Self:
        """Pass each task's batches through a step. Steps in a row share one pass over the rows."""

    @abstractmethod
    def apply(
        self, function: Callable[..., pd.DataFrame], reads: Sequence[str], types: Types
    ) -> Self:
        """Add or replace columns by a pandas UDF, which gets the columns that it `reads` by name.

        A struct comes as a DataFrame. Each field of one goes back as a column `(name, field)`.
        """

    @abstractmethod
    def spread(self, key: str, is_sorted: bool = False) -> Self:
        """Share the rows out among the tasks, with equal keys together."""

    @abstractmethod
    def in_enough_tasks(self, parts: int = 1) -> Self:
        """Share the rows out if their files, of which 1 in `parts` is read, are too few."""

    @abstractmethod
    def join(
        self, other: Self, keys: Sequence[str], how: Literal["inner", "left", "semi", "anti"]
    ) -> Self: ...

    @abstractmethod
    def paired(self, within: str, order: str) -> Self:
        """Join each row to the later ones in its group. Names get `left_` and `right_` in front."""

    @abstractmethod
    def union(self, other: Self) -> Self:
        """Add the other's rows. A column that one side lacks is null there."""

    @abstractmethod
    def aggregate(self, keys: Sequence[str], /, **figures: Figure) -> Self:
        """Return a row for each value of the keys. A figure passes over nulls."""

    @abstractmethod
    def lowest(self, rows: int, *order: str) -> Self:
        """Keep at most so many rows: the first in this order, or with no order, any."""

    @abstractmethod
    def collect(self) -> pa.Table:
        """Bring the rows to the driver. Their number must be bounded."""

    @abstractmethod
    def stash(self, folder: str) -> Self:
        """Compute the rows once, and return them as stored in a new folder."""

    @property
    def columns(self) -> list[str]:
        return list(self.schema.names)

    @property
    def hashable(self) -> list[str]:
        """Name the columns that may be keys of a hash, as all but maps may."""
        return [each.name for each in self.schema if "map<" not in str(each.type)]

    def drop(self, *names: str) -> Self:
        return self.select(*(name for name in self.columns if name not in names))

    def only(self, *names: str) -> Self:
        """Keep those of these columns that the table has."""
        return self.select(*(name for name in names if name in self.columns))

    def with_text(self, name: str, column: str) -> Self:
        """Add a column's values as text, or with its own name, put that text in its place."""
        others = (each for each in self.columns if each != name)
        return self.select(*others, **{name: column}).cast({name: pa.string()})

    def map(self, function: Callable[[pa.Table], Columns], types: Types | None = None) -> Self:
        """Replace each batch by what the function returns.

        Without `types`, they are found by calling it here on a batch of no rows. With them, it
        is never given an empty batch.
        """
        if types is None:
            schema = batches.as_batch(function(self.schema.empty_table())).schema
        else:
            schema = pa.schema(types)

        def step(given: Iterable[pa.Table]) -> Iterator[pa.Table]:
            return (batches.as_batch(function(batch), schema) for batch in given if len(batch))

        return self.stream(step, schema)

    def add(self, function: Callable[[pa.Table], Columns], types: Types | None = None) -> Self:
        """Work like `map`, but keep the columns that the function does not return."""
        return self.map(
            lambda batch: batches.by_name(batch) | batches.by_name(function(batch)),
            types and self.types(*self.columns) | dict(types),
        )

    def types(self, *names: str) -> dict[str, pa.DataType]:
        return {name: self.schema.field(name).type for name in names}

    def filter(self, keep: Callable[[pa.Table], np.ndarray]) -> Self:
        return self.map(lambda batch: batch.filter(keep(batch)), self.types(*self.columns))

    def grouped(self, key: str) -> Self:
        """Arrange the batches so that the next `map` sees all rows with one key at once."""
        regroup = partial(batches.whole_groups, key)
        return self.spread(key, is_sorted=True).stream(regroup, self.schema)

    def thinned(self, share: float, *keys: str, salt: str) -> Self:
        """Keep about this share of the rows, chosen by a hash of the keys."""
        drawn = self.drawn("sampling_draw", *keys, salt=salt)
        return drawn.where("sampling_draw", "<", share).drop("sampling_draw")

    def sample(self, rows: int, *keys: str, salt: int | None = None, among: int = 0) -> pa.Table:
        """Collect at most so many rows, picked and ordered by a hash of the keys.

        If they are known to be `among` at least so many different keys, few others are sorted.
        """
        drawn = self.hashed("sample_order", *keys, salt=salt)
        if (surely_enough := rows + 8 * rows**0.5 + 30) < among:
            drawn = drawn.where("sample_order", "<", int(2**64 * (surely_enough / among - 0.5)))
        return drawn.lowest(rows, "sample_order").drop("sample_order").collect()

    def totals(self, /, **figures: Figure) -> dict[str, Any]:
        """Return figures of all rows together."""
        return dict(self.aggregate([], **figures).collect().to_pylist()[0])

    def count(self) -> int:
        return int(self.totals(rows=ROWS)["rows"])

    def counts_by(self, key: str) -> dict[Any, int]:
        found = self.aggregate([key], rows=ROWS).collect().sort_by(key)
        return dict(zip(found[key].to_pylist(), found["rows"].to_pylist(), strict=True))

    def distinct(self, column: str, most: int) -> list[Any]:
        """Return a column's different values, or if there are more, any `most` of them."""
        return list(self.aggregate([column], rows=ROWS).lowest(most).collect()[column].to_pylist())

    def sums_by(self, keys: Sequence[str], columns: Iterable[str]) -> pd.DataFrame:
        """Return the sums of some columns for each value of the keys, sorted by those."""
        figures: dict[str, Figure] = {name: ("sum", name) for name in columns}
        return self.aggregate(keys, **figures).collect().to_pandas().sort_values(list(keys))

    def count_where(self, conditions: Callable[[pa.Table], Columns]) -> dict[str, int]:
        """Count the rows in each of the masks that a function returns for a batch."""
        counts = self.map(
            lambda batch: {name: [int(np.sum(mask))] for name, mask in conditions(batch).items()}
        ).collect()
        return {name: sum(counts[name].to_pylist()) for name in counts.column_names}
