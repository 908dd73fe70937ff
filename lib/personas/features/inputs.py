"""Hold what a model remembers of its input table, and how it applies that to a new one."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from personas.config import CsvSettings
from personas.features import exposure
from personas.features.encoding import Encoding
from personas.ingest import ids
from personas.ingest.column_kinds import adapt_schema, match_columns
from personas.ingest.from_pandas import to_arrow
from personas.ingest.names import normalise, require
from personas.ingest.schema import Column, Schema, plain
from personas.ingest.spellings import Hints

log = logging.getLogger(__name__)


class InputRecord(BaseModel, frozen=True):
    table: Schema
    encoding: Encoding
    id: str | None = None
    types: dict[str, str] = {}
    raw: tuple[Column, ...] = ()  # what the user's own models read, and their own predictions
    answers: tuple[str, ...] = ()  # the columns that hold predictions, costs or scores
    prices: tuple[str, ...] = ()  # and what each of those scores cost
    propensity: str | None = None  # and in a log, the chance of each row's choice
    exposure: str | None = None  # the raw column over which the label is a total
    zoned: tuple[str, ...] = ()  # the columns whose times came with a zone
    classes: tuple[str, ...] = ()  # of the label, as they are most often written
    class_columns: dict[str, dict[str, int]] = {}  # by model among `answers`: each column's class
    ids_are_numbers: bool = False  # `003` and `3` are one row
    missing_labels: tuple[float, ...] = ()  # codes such as -99.99
    # The columns that identify a row without an id. Up to format 3, all but the label did.
    identity: tuple[str, ...] | None = None

    @property
    def needed(self) -> list[Column]:
        return [*self.encoding.columns, *self.raw]

    @property
    def sources(self) -> list[str]:
        """Name the columns from which a model predicts. A date, a text or an array counts once."""
        return [*dict.fromkeys(each.name for each in self.needed if each.name != self.exposure)]

    def exposures(self, raw: pd.DataFrame) -> np.ndarray:
        """Return each row's exposure, which is 1 where the model has none."""
        if self.exposure is None:
            return np.ones(len(raw))
        return exposure.usable(raw[self.table.column(self.exposure).slot].to_numpy(float))

    def with_cells(self) -> "InputRecord":
        """Return the record whose raw columns include every plain cell, for reasons to quote."""
        plain = (each for each in self.encoding.columns if each.element is None)
        return self.model_copy(update={"raw": tuple(dict.fromkeys([*self.raw, *plain]))})

    def identifying(self, label: str | None) -> list[str]:
        if self.identity is not None:
            return list(self.identity)
        return [name for name in self.table.names if normalise(name) != normalise(label or "")]

    def with_own_identity(self) -> "InputRecord":
        """Return a copy that tells rows apart by what the model reads, and by nothing else."""
        read = {column.name for column in self.needed}
        return self.model_copy(
            update={"identity": tuple(filter(read.__contains__, self.table.names))}
        )

    @property
    def learnt(self) -> Schema:
        """Return the schema with the levels that the categories had in training."""
        levels = {each.column.name: each.levels for each in self.encoding.features if each.levels}
        return self.table.model_copy(update={"levels": levels})

    def match(self, names: list[str]) -> dict[str, str]:
        """Find the name in a new table of each remembered column that it has."""
        return match_columns(self.table, self.needed, names)

    def with_learnt(self, hints: Hints, names: list[str]) -> Hints:
        """Add the spellings of training, under a new table's names."""
        there, learnt = self.match(names), self.table.spellings
        return replace(hints, learnt={there[name]: learnt[name] for name in learnt.keys() & there})

    def csv_settings(self, given: CsvSettings) -> CsvSettings:
        """Return the settings by which to read a file of new rows.

        Where training had numbers for names, a line of them is no sign of a missing header.
        """
        is_known = given.header is None and any(name[:1].isdigit() for name in self.table.names)
        return given.model_copy(update={"header": True} if is_known else {})

    def schema_for(self, sample: pa.Table, hints: Hints) -> Schema:
        """Return the schema of new rows. Their `sample` has the column names of training."""
        return adapt_schema(self.learnt, self.needed, sample, replace(hints, types=self.types))

    def cells_of(self, frame: pd.DataFrame) -> pa.Table:
        """Return the columns of a pandas table that the model needs, under their names here."""
        found = self.match(list(map(str, frame.columns)))
        return to_arrow(frame, {column.name: found[column.name] for column in self.needed})

    def read(
        self, frame: pd.DataFrame, schema: Schema | None = None
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the features and the raw columns of a pandas table.

        One that is part of a larger table is read by that table's `schema`.
        """
        table = self.cells_of(frame)
        schema = schema or self.schema_for(table, Hints())
        parsed = schema.parse(table)
        warn_of_unreadable(Counter(schema.unreadable(table, parsed).flatten().to_pylist()))
        raw = {column.slot: column.as_given(table, parsed).to_pandas() for column in self.raw}
        return self.encoding.transform(parsed), pd.DataFrame(raw, pd.RangeIndex(len(frame)))

    def row_ids(self, frame: pd.DataFrame, label: str | None) -> pa.Array:
        """Return the `row_id` that a selection would give each row of a pandas table."""
        there = list(map(str, frame.columns))
        if self.id:
            return plain(to_arrow(frame, {"id": require(self.id, there, "the run's --id")})["id"])
        return self.content_ids(frame, self.identifying(label))

    def content_ids(
        self, frame: pd.DataFrame, columns: list[str], repeats: np.ndarray | None = None
    ) -> pa.Array:
        """Return a hash of each row's cells in these columns, with its number among equal rows.

        Those numbers are counted in the frame, unless they are given as `repeats`.
        """
        found = self.match(list(map(str, frame.columns)))
        table = to_arrow(frame, {name: found[name] for name in columns if name in found})
        schema = self.schema_for(table, Hints())
        content = pd.Series(schema.content_hash(schema.parse(table)))
        numbers = content.groupby(content).cumcount() + 1 if repeats is None else repeats
        return ids.content_ids(content, numbers)


def warn_of_unreadable(counts: Mapping[str, int]) -> None:
    for name, count in counts.items():
        log.warning(f"Column {name!r}: {count:,} cells could not be read and count as empty")
