"""Carry out the operations of a `Table` on Arrow tables in memory, with the results of Spark."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import batches, hashing
from personas.engine.batches import Columns, Comparison
from personas.engine.table import Figure, Step, Table, Types
from personas.ingest.schema import plain
from personas.local.casts import NeedsSpark, cast, hashable

MOST_ROWS, MOST_BYTES = 500_000, 512 << 20  # of any table that is held in memory
_BATCH_BYTES = 32 << 20  # a step may return many times what it is given


@dataclass(frozen=True)
class LocalTable(Table):
    """Hold a function that yields the rows. They are computed when first needed, and then kept."""

    parts: Callable[[], Iterable[pa.Table]]
    declared: pa.Schema
    is_from_a_step: bool = False

    BATCH_ROWS: ClassVar = 50_000  # enough for a step to use several threads

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        return cls(lambda: [rows], rows.schema)

    @cached_property
    def rows(self) -> pa.Table:
        parts, rows, size = [self.schema.empty_table()], 0, 0
        for part in self.parts():
            parts.append(part)
            if (rows := rows + len(part)) > MOST_ROWS or (size := size + part.nbytes) > MOST_BYTES:
                raise NeedsSpark("a table is large")
        # The slice drops the empty first chunk, so that rows in one chunk are not copied.
        return pa.concat_tables(parts).slice(0).combine_chunks()

    @property
    def schema(self) -> pa.Schema:
        return self.declared

    def collect(self) -> pa.Table:
        return self.rows

    def stash(self, folder: str) -> Self:
        return self.of(self.rows)

    def select(self, /, *names: str, **renamed: str) -> Self:
        chosen = dict(zip(names, names, strict=True)) | renamed
        return self._then(lambda rows: rows.select([*chosen.values()]).rename_columns([*chosen]))

    def cast(self, types: Types) -> Self:
        return self._adding(lambda rows: {name: cast(rows[name], types[name]) for name in types})

    def where(self, column: str, comparison: Comparison, value: Any) -> Self:
        return self._then(lambda t: t.filter(batches.matching(t[column], comparison, value)))

    def hashed(self, name: str, *keys: str, salt: str | int | None = None) -> Self:
        return self._adding(lambda t: {name: hashing.xxhash64(*hashable(t, keys), salt=salt)})

    def drawn(self, name: str, *keys: str, salt: str) -> Self:
        return self._adding(lambda t: {name: hashing.uniform(*hashable(t, keys), salt=salt)})

    def numbered(
        self, name: str, within: Sequence[str], order: Sequence[str], prefix: str | None = None
    ) -> Self:
        def number(rows: pa.Table) -> pa.Table:
            group = pd.Series(_groups(rows := _in_order(rows, order), within))
            found = pa.array(group.groupby(group).cumcount() + 1, pa.int32())
            if prefix:
                found = pc.binary_join_element_wise(rows[prefix], found.cast(pa.string()), "")
            return batches.with_columns(rows, **{name: found})

        return self._then(number)

    def stream(self, step: Step, schema: pa.Schema) -> Self:
        return type(self)(lambda: step(self._batches()), schema, is_from_a_step=True)

    def apply(
        self, function: Callable[..., pd.DataFrame], reads: Sequence[str], types: Types
    ) -> Self:
        def answer(batch: pa.Table) -> Columns:
            found = function(**{name: _in_pandas(batch[name]) for name in reads})
            return {name: _from_pandas(found, name, kind) for name, kind in types.items()}

        return self.add(answer, types)

    def spread(self, key: str, is_sorted: bool = False) -> Self:
        return self._then(lambda rows: rows.take(np.argsort(-_groups(rows, [key]), kind="stable")))

    def in_enough_tasks(self, parts: int = 1) -> Self:
        return self

    def join(self, other: Self, keys: Sequence[str], how: str) -> Self:
        """Join two tables on these keys.

        Arrow's own join refuses lists and maps, so pandas joins the rows' positions.
        """

        def joined(left: pa.Table, right: pa.Table) -> pa.Table:
            group = _groups(pa.concat_tables([left.select(keys), right.select(keys)]), keys)
            ours, theirs = (
                pd.DataFrame({"group": own, side: np.arange(len(own))})
                for own, side in zip(np.split(group, [len(left)]), ("left", "right"), strict=True)
            )
            theirs = theirs[np.all([right[key].is_valid() for key in keys], axis=0)]
            if how in ("semi", "anti"):
                is_matched = ours["group"].isin(theirs["group"]).to_numpy()
                return left.filter(is_matched == (how == "semi"))
            pairs = ours.merge(theirs, how)
            added = right.drop_columns(keys).take(pa.array(pairs["right"]).cast(pa.int64()))
            assert not set(added.column_names) & set(left.column_names)
            return batches.with_columns(
                left.take(pairs["left"].to_numpy()), **batches.by_name(added)
            )

        return self._then(joined, other)

    def paired(self, within: str, order: str) -> Self:
        left, right = (
            self.select(within, **{f"{side}_{name}": name for name in self.columns})
            for side in ("left", "right")
        )
        pairs = left.join(right, [within], "inner").drop(within)
        return pairs._then(lambda t: t.filter(pc.less(t[f"left_{order}"], t[f"right_{order}"])))

    def union(self, other: Self) -> Self:
        return self._then(lambda *both: pa.concat_tables(both, promote_options="default"), other)

    def aggregate(self, keys: Sequence[str], /, **figures: Figure) -> Self:
        def summed(rows: pa.Table) -> pa.Table:
            group = _groups(rows, keys)
            firsts = np.unique(group, return_index=True)[1]
            found = batches.by_name(rows.select(list(keys)).take(firsts)) if keys else {}
            for name, (how, column) in figures.items():
                values = pa.array(group) if column == "*" else rows[column]
                if how == "first" or pa.types.is_nested(values.type):
                    found[name] = values.take(firsts)
                    continue
                own = pa.table({"group": group, "values": values})
                own = own.group_by(["group"] if keys else [], use_threads=False)
                own = own.aggregate([("values", how)])
                found[name] = (own.sort_by("group") if keys else own)[f"values_{how}"]
            return pa.table(found)

        return self._then(summed)

    def lowest(self, rows: int, *order: str) -> Self:
        return self._then(lambda own: _in_order(own, order).slice(0, min(rows, len(own))))

    def _batches(self) -> Iterable[pa.Table]:
        """Return the batches to hand to the next step.

        As on Spark, a step gets the batches of the step before uncut, so groups stay whole.
        """
        if self.is_from_a_step:
            return self.parts()
        size = min(self.BATCH_ROWS, 1 + _BATCH_BYTES * len(self.rows) // (1 + self.rows.nbytes))
        return (self.rows.slice(at, size) for at in range(0, len(self.rows), size))

    def _then(self, function: Callable[..., pa.Table], *others: Self) -> Self:
        tables = (self, *others)
        schema = function(*(each.schema.empty_table() for each in tables)).schema
        return type(self)(cache(lambda: [function(*(each.rows for each in tables))]), schema)

    def _adding(self, function: Callable[[pa.Table], dict[str, Any]]) -> Self:
        return self._then(lambda rows: batches.with_columns(rows, **function(rows)))


def _groups(rows: pa.Table, keys: Sequence[str]) -> np.ndarray:
    """Number the different values of the keys from 0. Null is a value too."""
    group = np.zeros(len(rows), np.int64)
    for key in keys:
        codes = plain(rows[key]).dictionary_encode(null_encoding="encode").indices
        group = pd.factorize(group * len(rows) + np.asarray(codes))[0]
    return group


def _in_order(rows: pa.Table, order: Sequence[str]) -> pa.Table:
    def ranks(key: str) -> np.ndarray:
        values = rows[key.removeprefix("-")]
        found = pc.rank(values, tiebreaker="dense").to_numpy().astype(int)
        return np.asarray(found * np.asarray(values.is_valid()) * (-1 if key[0] == "-" else 1))

    return rows.take(np.lexsort(list(map(ranks, reversed(order))))) if order else rows


def _in_pandas(column: pa.ChunkedArray) -> pd.Series | pd.DataFrame:
    if not pa.types.is_struct(column.type):
        return column.to_pandas()
    return pa.table(column.flatten(), [each.name for each in column.type]).to_pandas()


def _from_pandas(frame: pd.DataFrame, name: str, kind: pa.DataType) -> Any:
    if not pa.types.is_struct(kind):
        return frame[name]
    parts = [pa.array(frame[name, each.name], each.type) for each in kind]
    return pa.StructArray.from_arrays(parts, fields=list(kind))
