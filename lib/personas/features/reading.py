"""Parse the cells of a source. Every command that takes an input reads it through here."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas.config import ColumnSettings
from personas.engine import Table, by_name
from personas.errors import InputError
from personas.features.encoding import Encoding
from personas.features.inputs import InputRecord, warn_of_unreadable
from personas.ingest import cells, packing
from personas.ingest.column_kinds import check_lengths, infer_schema
from personas.ingest.schema import Column, Schema, plain
from personas.ingest.source import Source, cell_names, sample_size

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parsed:
    """Hold one batch of cells, and work out from them the columns that are asked for."""

    schema: Schema
    cells: pa.Table  # as they were written, under the user's names

    @cached_property
    def values(self) -> pa.Table:
        return self.schema.parse(self.cells)

    def value(self, name: str) -> pa.ChunkedArray:
        return self.values[self.schema.column(name).slot]

    def content(self, names: Collection[str] | None = None) -> np.ndarray:
        """Hash each row's values in these columns, or else in all."""
        return (self.schema if names is None else self.schema.only(names)).content_hash(self.values)

    def features(self, encoding: Encoding) -> pa.Array:
        """Encode the rows, each as a run of bytes."""
        if len(self.cells) == 0:  # which an encoder of text may refuse
            return pa.array([], pa.binary())
        return packing.bytes_column(encoding.transform(self.values))

    def as_given(self, columns: Sequence[Column]) -> list[pa.Array]:
        return [column.as_given(self.cells, self.values) for column in columns]

    def raw(self, columns: Sequence[Column]) -> dict[str, pa.Array]:
        """Return the column `raw`, a struct of what users' own models read, if they read any."""
        slots = [column.slot for column in columns]
        return {"raw": pa.StructArray.from_arrays(self.as_given(columns), slots)} if slots else {}


def parse(
    source: Source,
    schema: Schema,
    derive: Callable[[Parsed], Mapping[str, Any]],
    kept: Mapping[str, str] | None = None,
    texts: Mapping[str, str] | None = None,
) -> Table:
    """Return the columns that a function derives from each parsed batch, and `unreadable`.

    The `kept` columns and the `texts` come along, as in `Source.take`.
    """
    names, taken = schema.names, cell_names(schema.names)

    def parse_batch(batch: pa.Table) -> dict[str, Any]:
        parsed = Parsed(schema, batch.select(taken).rename_columns(names))
        unreadable = schema.unreadable(parsed.cells, parsed.values)
        return {**by_name(batch.drop_columns(taken)), "unreadable": unreadable, **derive(parsed)}

    return source.take(names, kept, texts).map(parse_batch)


def typed_columns(
    source: Source, kinds: dict[str, str], role: str, settings: ColumnSettings
) -> Schema:
    """Return the schema of some columns. Each must be a `number`, or is taken as a `category`."""
    cells_seen = source.sample(list(kinds))
    declared = {name: kind for name, kind in kinds.items() if kind == "category"}
    schema, _ = infer_schema(cells_seen, replace(source.hints(settings, declared), literal=kinds))
    for name, kind in kinds.items():
        require_kind(schema, cells_seen, name, role, (kind,))
    return schema


def as_remembered(
    source: Source, record: InputRecord, wanted: Collection[str], settings: ColumnSettings
) -> tuple[Source, Schema]:
    """Return the source under a model's names, and how to read the `wanted` columns that it has."""
    found = record.match(source.names)
    source = source.renamed({there: name for name, there in found.items()})
    source = replace(source, zoned=(*source.zoned, *record.zoned))
    seen = source.sample([name for name in found if name in wanted])
    schema = record.schema_for(seen, source.hints(settings, record.types))
    for name in {column.name for column in record.needed if column.element is not None}:
        if pa.types.is_list(seen[name].type) and len(seen) == sample_size(seen.num_columns):
            arrays = source.take(kept={"array": name})
            lengths = arrays.map(lambda batch: {"length": pc.list_value_length(batch["array"])})
            found_lengths = lengths.where("length", ">", 0).counts_by("length")
            check_lengths(name, np.array(list(found_lengths)), record.table)
    return source, schema


def report_losses(source: Source, parsed: Table, used: Collection[str]) -> dict[str, int]:
    """Warn of lines and cells that could not be read. Returns the cells' count by column."""
    if notes := source.skipped.get("note"):
        log.info(f"Skipped {notes:,} title, heading or total lines")
    if broken := source.skipped.get("broken"):
        log.warning(f"Set aside {broken:,} broken lines")
    failed = parsed.select("unreadable").where("unreadable", "!=", None)
    names = failed.map(lambda batch: {"name": pc.list_flatten(batch["unreadable"])})
    counts = {name: count for name, count in names.counts_by("name").items() if name in used}
    warn_of_unreadable(counts)
    return counts


def require_kind(
    schema: Schema, cells_seen: pa.Table, name: str | None, role: str, kinds: tuple[str, ...]
) -> None:
    if name is None:
        return
    column = schema.column(name) if name in schema.names else None
    if column and column.kind in kinds and column.element is None:
        return
    values = plain(cells_seen[name]).drop_null()
    found = f"values of type {values.type}"
    if cells.is_text(values) and len(values):
        words = values.filter(cells.to_numbers(values).is_null())
        found = f"text such as {(words if len(words) else values)[0].as_py()[:40]!r}"
    raise InputError(
        f"{role} needs a column of {' or '.join(kind + 's' for kind in kinds)}, and {name!r} holds "
        f"{found}; choose another, or give its type or date format in columns.types"
    )
