"""The engine's interface on Arrow tables in memory, so that most tests need no JVM.

`spark/test_contract.py` holds it to Spark's behaviour. Tables are real Delta tables, which Spark
can read. Rows are handed over in small batches, so that nothing can count on seeing them all.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import write_deltalake

from personas import threads
from personas.engine import batches, delta, hashing
from personas.engine.engine import BATCH, Engine, Opened
from personas.engine.table import Table
from personas.ingest.schema import plain
from personas.ingest.sources import list_files

BATCH_ROWS = 1_700
SMALL_TYPES = {"b": pa.bool_(), "i": pa.int64(), "f": pa.float64()}


@dataclass(frozen=True)
class MemoryTable(Table):
    compute: object  # a function that returns the rows
    declared: pa.Schema
    made: object = None  # after a step, a function that yields its batches

    @classmethod
    def of(cls, rows):
        return cls(lambda: rows, rows.schema)

    @cached_property
    def rows(self):
        return self.compute().combine_chunks()

    @property
    def schema(self):
        return self.declared

    def collect(self):
        return self.rows

    def stash(self, folder):
        return self.of(self.rows)

    def select(self, /, *names, **renamed):
        chosen = dict(zip(names, names, strict=True)) | renamed
        return self._then(lambda rows: rows.select([*chosen.values()]).rename_columns([*chosen]))

    def cast(self, types):
        return self._adding(lambda rows: {name: cast(rows[name], types[name]) for name in types})

    def where(self, column, comparison, value):
        return self._then(lambda t: t.filter(batches.matching(t[column], comparison, value)))

    def hashed(self, name, *keys, salt=None):
        return self._adding(lambda t: {name: hashing.xxhash64(*hashable(t, keys), salt=salt)})

    def drawn(self, name, *keys, salt):
        return self._adding(lambda t: {name: hashing.uniform(*hashable(t, keys), salt=salt)})

    def numbered(self, name, within, order, prefix=None):
        def number(rows):
            group = pd.Series(groups(rows := in_order(rows, order), within))
            found = pa.array(group.groupby(group).cumcount() + 1, pa.int32())
            if prefix:
                found = pc.binary_join_element_wise(rows[prefix], found.cast(pa.string()), "")
            return batches.with_columns(rows, **{name: found})

        return self._then(number)

    def stream(self, step, schema):
        def run():
            with threads.for_rows(0):
                return pa.concat_tables([schema.empty_table(), *step(self.batches())])

        return type(self)(run, schema, lambda: step(self.batches()))

    def batches(self):
        if self.made:  # as on Spark, one step gets the batches of the step before
            return self.made()
        return (self.rows.slice(at, BATCH_ROWS) for at in range(0, len(self.rows), BATCH_ROWS))

    def apply(self, function, reads, types):
        def in_pandas(column):
            if not pa.types.is_struct(column.type):
                return column.to_pandas()
            return pa.table(column.flatten(), [each.name for each in column.type]).to_pandas()

        def answer(batch):
            found = function(**{name: in_pandas(batch[name]) for name in reads})
            return {
                name: pa.StructArray.from_arrays(
                    [pa.array(found[name, each.name], each.type) for each in kind],
                    fields=list(kind),
                )
                if pa.types.is_struct(kind)
                else found[name]
                for name, kind in types.items()
            }

        return self.add(answer, types)

    def spread(self, key, is_sorted=False):
        return self._then(lambda rows: rows.take(np.argsort(-groups(rows, [key]), kind="stable")))

    def in_enough_tasks(self, parts=1):
        return self

    def join(self, other, keys, how):
        def joined(left, right):
            group = groups(pa.concat_tables([left.select(keys), right.select(keys)]), keys)
            ours, theirs = (
                pd.DataFrame({"group": own, side: np.arange(len(own))})
                for own, side in zip(np.split(group, [len(left)]), ("left", "right"), strict=True)
            )
            theirs = theirs[np.all([right[key].is_valid() for key in keys], axis=0)]
            if how in ("semi", "anti"):
                return left.filter(
                    ours["group"].isin(theirs["group"]).to_numpy() == (how == "semi")
                )
            pairs = ours.merge(theirs, how)
            added = right.drop_columns(keys).take(pa.array(pairs["right"]).cast(pa.int64()))
            assert not set(added.column_names) & set(left.column_names)
            return batches.with_columns(
                left.take(pairs["left"].to_numpy()), **batches.by_name(added)
            )

        return self._then(joined, other)

    def paired(self, within, order):
        left, right = (
            self.select(within, **{f"{side}_{name}": name for name in self.columns})
            for side in ("left", "right")
        )
        pairs = left.join(right, [within], "inner").drop(within)
        return pairs._then(lambda t: t.filter(pc.less(t[f"left_{order}"], t[f"right_{order}"])))

    def union(self, other):
        return self._then(lambda *both: pa.concat_tables(both, promote_options="default"), other)

    def aggregate(self, keys, /, **figures):
        def summed(rows):
            group = groups(rows, keys)
            firsts = np.unique(group, return_index=True)[1]
            found = batches.by_name(rows.select(list(keys)).take(firsts)) if keys else {}
            for name, (how, column) in figures.items():
                values = pa.array(group) if column == "*" else rows[column]
                if how == "first" or pa.types.is_nested(values.type):
                    found[name] = values.take(firsts)
                    continue
                own = pa.table({"group": group, "values": values})
                own = own.group_by(["group"] if keys else []).aggregate([("values", how)])
                found[name] = (own.sort_by("group") if keys else own)[f"values_{how}"]
            return pa.table(found)

        return self._then(summed)

    def lowest(self, rows, *order):
        return self._then(lambda own: in_order(own, order).slice(0, min(rows, len(own))))

    def _then(self, function, *others):
        tables = (self, *others)
        schema = function(*(each.schema.empty_table() for each in tables)).schema
        return type(self)(lambda: function(*(each.rows for each in tables)), schema)

    def _adding(self, function):
        return self._then(lambda rows: batches.with_columns(rows, **function(rows)))


def groups(rows, keys):
    """Number the different values of the keys from 0. Null is a value too."""
    codes = [
        np.asarray(plain(rows[key]).dictionary_encode(null_encoding="encode").indices)
        for key in keys
    ]
    return np.unique(
        np.column_stack([np.zeros(len(rows), int), *codes]), axis=0, return_inverse=True
    )[1]


def in_order(rows, order):
    for key in reversed(order):
        name, is_down = key.removeprefix("-"), key.startswith("-")
        ranks = pc.rank(rows[name], tiebreaker="dense").to_numpy().astype(int) * np.asarray(
            rows[name].is_valid()
        )
        rows = rows.take(np.argsort(-ranks if is_down else ranks, kind="stable"))
    return rows


def hashable(rows, keys):
    """Other types than these reach a hash only to draw a sample, so any will do for them."""
    exact = (pa.string(), pa.int32(), pa.int64(), pa.float64())
    return [rows[key] if rows[key].type in exact else cast(rows[key], pa.string()) for key in keys]


def cast(values, kind):
    if kind == values.type:
        return values
    if kind == pa.string() and not pa.types.is_integer(values.type):
        written = (each if each is None else str(each) for each in values.to_pylist())
        return pa.array(written, kind) if values.type != pa.bool_() else values.cast(kind)

    def converted(value):
        try:
            return value.cast(kind).as_py()
        except pa.ArrowInvalid:
            return None

    return pa.array(map(converted, values), kind)


def opened(rows):
    rows = pa.table([plain(each) for each in rows.columns], rows.column_names)
    slots = [f"c{at}" for at in range(rows.num_columns)]
    return Opened(MemoryTable.of(rows.rename_columns(slots)), rows.column_names)


class MemoryEngine(Engine):
    cores, is_one_machine, would_start_locally = 2, True, False

    def prove_shared(self, folder):
        """There is only one process."""

    def heartbeat(self):
        return nullcontext()

    def reading(self, location):
        return nullcontext()

    def numbers(self, count, tasks):
        return MemoryTable.of(pa.table({"id": np.arange(count)}))

    def small_table(self, frame):
        def kind(column):
            if len(column) and isinstance(column.iloc[0], dict):
                return pa.map_(pa.string(), pa.float64())
            return SMALL_TYPES.get(column.dtype.kind, pa.string())

        schema = pa.schema({name: kind(column) for name, column in frame.items()})
        return MemoryTable.of(batches.as_batch(frame, schema))

    def read(self, location, is_pinned=False):
        return MemoryTable.of(delta.read(location))

    def write(self, rows, location, batch=None, partition=None):
        rows = rows.collect()
        if batch is not None:
            rows = batches.with_columns(rows, **{BATCH: batch})
            if self.is_table(location):
                rows = pa.concat_tables(
                    [self._without(location, batch), rows], promote_options="permissive"
                )
        write_deltalake(
            location, rows, mode="overwrite", schema_mode="overwrite", partition_by=partition
        )

    def merge(self, rows, location, keys):
        if self.is_table(location):
            stored, new = (each.hashed("same", *keys) for each in (self.read(location), rows))
            rows = stored.join(new, ["same"], "anti").union(new).drop("same")
        self.write(rows, location)

    def delete_batch(self, location, batch):
        kept = self._without(location, batch)
        self.write(MemoryTable.of(kept if batch else kept.slice(0, 0)), location)

    def _without(self, location, batch):
        stored = delta.read(location)
        if BATCH not in stored.column_names:
            return stored
        return stored.filter(~batches.matching(stored[BATCH], "==", batch))

    def open_table(self, location):
        return opened(delta.read(location))

    def open_parquet(self, location):
        return opened(pq.read_table(list(list_files(location))))

    def _needs_spark(self, *arguments):
        raise NotImplementedError("this needs Spark; give the test the fixture `spark`")

    open_json = filtered = is_in_catalog = require_schema = catalog_commits = _needs_spark

    def fingerprint(self, source):
        return str(
            source.rows.hashed("hash", *source.rows.columns).collect()["hash"].to_numpy().sum()
        )
