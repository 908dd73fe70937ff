"""Record how each input column is read, and parse a table by that record."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from personas.ingest import cells, chats, dates
from personas.ingest.levels import as_learnt
from personas.ingest.names import normalise

Kind = Literal["number", "date", "category"]


class Column(BaseModel, frozen=True):
    """Describe a column with one value in each row.

    An array column of length n makes n of these.
    """

    name: str
    slot: str  # its name in parsed tables, safe in Spark and Parquet whatever the user's is
    kind: Kind
    element: int | None = None
    declared: bool = False  # the user set its type, so it is never taken for an id or free text
    is_text: bool = False  # it is read as a category is, and encoded by its words
    is_time_of_day: bool = False  # it is read as a number of seconds
    counts_minutes: bool = False  # `5:47` is minutes and seconds
    is_in_metres: bool = False  # `1.5 m` is 1.5, and not so many millions

    @property
    def title(self) -> str:
        return self.name if self.element is None else f"{self.name}[{self.element}]"

    def as_given(self, table: pa.Table, parsed: pa.Table) -> pa.Array:
        """Parse numbers and dates for the user's own models, and leave text as it was written."""
        values = plain(table[self.name])
        is_written = self.kind == "category" and cells.is_text(values)
        return values.cast(pa.string()) if is_written else plain(parsed[self.slot])


class Schema(BaseModel, frozen=True):
    columns: tuple[Column, ...]
    # By column name: the decimal mark of a number, the order or format of a date.
    spellings: dict[str, str] = {}
    words: dict[str, tuple[str, ...]] = {}  # empty markers that are values in a category
    zones: dict[str, str] = {}  # of the times, where that is known; empty for local times
    shortest: dict[str, int] = {}  # the length of each column's shortest array
    levels: dict[str, tuple[str, ...]] = Field(
        default={}, exclude=True
    )  # for new rows: those learnt

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(column.name for column in self.columns))

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    def only(self, names: Collection[str]) -> "Schema":
        columns = tuple(column for column in self.columns if column.name in names)
        return self.model_copy(update={"columns": columns})

    def joined(self, other: "Schema") -> "Schema":
        """Add the other's columns, which must have slots of their own."""
        both = {"spellings": self.spellings | other.spellings, "words": self.words | other.words}
        return self.model_copy(update={"columns": self.columns + other.columns, **both})

    def parse(self, table: pa.Table) -> pa.Table:
        """Parse numbers and dates as doubles and categories as tidy text, named by slot."""
        return pa.table({column.slot: self.read(column, table) for column in self.columns})

    def read(self, column: Column, table: pa.Table) -> pa.Array:
        values = plain(table[column.name])
        if values.null_count == len(values):
            return pa.nulls(len(values), pa.string() if column.kind == "category" else pa.float64())
        if column.element is not None:
            padded = pc.list_slice(values, column.element, column.element + 1, 1, True)
            values = pc.list_element(padded, 0)
        if column.kind == "number":
            decimal = self.spellings.get(column.name, "point")
            if column.is_in_metres and cells.is_text(values):
                values = pc.replace_substring_regex(values, r"(?i)\s*m\s*$", "")
            return cells.to_numbers(values, decimal, column.counts_minutes)
        if column.kind == "date":
            return dates.to_days(values, self.spellings.get(column.name, "month_first"))
        values = chats.as_text(values) if chats.holds_chats(values.type) else values
        levels = self.levels.get(column.name)
        if levels and len(values) == 1 and cells.is_text(values):  # one row is often a known level
            lowered = pc.ascii_lower(values.cast(pa.string()))
            if lowered[0].as_py() in levels:
                return lowered
        text = cells.to_text(values, self.words.get(column.name, ()))
        return as_learnt(text, levels) if levels else text

    def unreadable(self, table: pa.Table, parsed: pa.Table) -> pa.Array:
        """Name, for each row, the columns that hold something and parsed to nothing."""
        names: list[list[str] | None] = [None] * len(table)
        for column in self.columns:
            values, read = plain(table[column.name]), plain(parsed[column.slot])
            is_parsed_text = column.kind != "category" and cells.is_text(values)
            if is_parsed_text and read.null_count > values.null_count:
                failed = cells.to_text(pc.if_else(read.is_null(), values, None)).is_valid()
                for row in pc.indices_nonzero(failed).to_pylist():
                    names[row] = [*(names[row] or []), column.name]
        return pa.array(names, pa.list_(pa.string()))

    def content_hash(self, parsed: pa.Table) -> np.ndarray:
        """Hash each row's values, blind to their spelling, column order and empty cells."""
        total = np.zeros(len(parsed), np.uint64)
        salts = _hashed(np.array([normalise(column.title) for column in self.columns], object))
        for column, salt in zip(self.columns, salts, strict=True):
            values = plain(parsed[column.slot])
            if column.kind == "category":
                coded = values.drop_null().dictionary_encode()
                levels = coded.dictionary.to_numpy(zero_copy_only=False)
                hashes = _hashed(levels)[coded.indices.to_numpy()]
            else:
                hashes = _hashed(values.drop_null().to_numpy() + 0.0)  # turns -0.0 into 0.0
            filled = values.is_valid().to_numpy(zero_copy_only=False)
            total[filled] += _hashed(hashes ^ salt)
        return total.view(np.int64)


def _hashed(values: np.ndarray) -> np.ndarray:
    return np.asarray(pd.util.hash_array(values, categorize=False))


def plain(values: pa.ChunkedArray) -> pa.Array:
    """Return one contiguous array, with any dictionary coding undone."""
    array = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()  # which copies
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
