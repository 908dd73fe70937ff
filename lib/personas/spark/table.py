"""Carry out the operations of a `Table` on a Spark DataFrame."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import gt, lt, ne
from typing import Any, Self

import pandas as pd
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type, to_arrow_type

from personas.engine import batches
from personas.engine.batches import Comparison
from personas.engine.hashing import MANTISSA
from personas.engine.table import Figure, Step, Table, Types
from personas.filesystem.locations import for_spark, for_spark_reader
from personas.spark import writing
from personas.spark.udfs import map_arrow, pandas_udf

_MOST_SAMPLERS = 64
_BATCH_ROWS = 10_000
_COMPARISONS = {"==": lambda column, value: column.eqNullSafe(value), "!=": ne, "<": lt, ">": gt}
# Small row groups let many tasks read what one task wrote. Packed rows do not repeat.
_PARQUET = {"parquet.block.size": str(16 << 20), "parquet.enable.dictionary": "false"}
# Later Sparks ask for the zone of a timestamp, and earlier ones take UTC.
_IN_UTC: dict[str, Any] = (
    {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_type).parameters else {}
)


@dataclass(frozen=True)
class SparkTable(Table):
    """Implement `Table` on a Spark DataFrame.

    Steps in Python wait until Spark needs their result, and then run together in one UDF.
    """

    base: DataFrame
    steps: tuple[Step, ...] = ()
    after_steps: pa.Schema | None = None

    @cached_property
    def frame(self) -> DataFrame:
        if not (steps := self.steps):
            return self.base

        def run(given: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            flow: Iterable[pa.Table] = map(pa.table, given)
            for step in steps:
                flow = step(flow)
            return (batch for table in flow for batch in table.to_batches(_BATCH_ROWS))

        return map_arrow(self.base, run, spark_schema(self.schema))

    @cached_property
    def schema(self) -> pa.Schema:
        return self.after_steps if self.steps else arrow_schema(self.base.schema)

    def select(self, /, *names: str, **renamed: str) -> Self:
        chosen = dict(zip(names, names, strict=True)) | renamed
        if self.steps:
            types = {new: self.schema.field(old).type for new, old in chosen.items()}
            return self.map(lambda batch: {new: batch[old] for new, old in chosen.items()}, types)
        return self._of(
            self.frame.select(*(_column(old).alias(new) for new, old in chosen.items()))
        )

    def cast(self, types: Types) -> Self:
        casts = {
            name: F.expr(
                f"try_cast({quoted(name)} AS {from_arrow_type(kind, True).simpleString()})"
            )
            for name, kind in types.items()
            if kind != self.schema.field(name).type
        }
        return self._of(self.frame.withColumns(casts)) if casts else self

    def where(self, column: str, comparison: Comparison, value: Any) -> Self:
        if self.steps:
            return self.filter(lambda batch: batches.matching(batch[column], comparison, value))
        if comparison == "in":
            return self._of(self.frame.where(_column(column).isin(list(value))))
        if value is None and comparison == "!=":
            return self._of(self.frame.where(_column(column).isNotNull()))
        return self._of(self.frame.where(_COMPARISONS[comparison](_column(column), value)))

    def hashed(self, name: str, *keys: str, salt: str | int | None = None) -> Self:
        salted = [*([] if salt is None else [F.lit(salt)]), *map(_column, keys)]
        return self._of(self.frame.withColumn(name, F.xxhash64(*salted)))

    def drawn(self, name: str, *keys: str, salt: str) -> Self:
        hashed = self.hashed(name, *keys, salt=salt).frame
        return self._of(hashed.withColumn(name, F.pmod(name, F.lit(MANTISSA)) / MANTISSA))

    def numbered(
        self, name: str, within: Sequence[str], order: Sequence[str], prefix: str | None = None
    ) -> Self:
        window = Window.partitionBy(*within).orderBy(*map(_ordered, order), F.lit(0))
        number = F.row_number().over(window)
        return self._of(
            self.frame.withColumn(
                name, F.concat(prefix, number.cast("string")) if prefix else number
            )
        )

    def stream(self, step: Step, schema: pa.Schema) -> Self:
        return replace(self, steps=(*self.steps, step), after_steps=schema)

    def apply(
        self, function: Callable[..., pd.DataFrame], reads: Sequence[str], types: Types
    ) -> Self:
        # A pandas UDF would want a dict for each row of a nested struct, so they come back flat.
        flat: dict[Any, pa.DataType] = {}
        for name, kind in types.items():
            is_struct = pa.types.is_struct(kind)
            flat |= {(name, each.name): each.type for each in kind} if is_struct else {name: kind}
        slots = {key: f"slot{at}" for at, key in enumerate(flat)}

        def answer(given: Iterable[tuple[Any, ...]]) -> Iterator[pd.DataFrame]:
            for columns in given:
                found = function(**dict(zip(reads, columns, strict=True)))
                yield pd.DataFrame({slot: found[key] for key, slot in slots.items()})

        def added(name: str, kind: pa.DataType) -> Column:
            if not pa.types.is_struct(kind):
                return F.col("answer")[slots[name]]
            return F.struct(*(F.col("answer")[slots[name, f.name]].alias(f.name) for f in kind))

        udf = pandas_udf(answer, spark_schema({slots[key]: kind for key, kind in flat.items()}))
        answered = self.frame.withColumn("answer", udf(*reads))
        return self._of(answered.withColumns({n: added(n, types[n]) for n in types}).drop("answer"))

    def spread(self, key: str, is_sorted: bool = False) -> Self:
        spread = self.frame.repartition(self._tasks, key)
        return self._of(spread.sortWithinPartitions(key) if is_sorted else spread)

    def in_enough_tasks(self, parts: int = 1) -> Self:
        has_enough = len(self.base.inputFiles()) >= parts * self._tasks
        return self if has_enough else self._of(self.frame.repartition(self._tasks))

    def join(self, other: Self, keys: Sequence[str], how: str) -> Self:
        # Spark cannot guess how much a UDF returns, and might send it all to every executor.
        right = other.frame.hint("merge") if self.steps or other.steps else other.frame
        return self._of(self.frame.join(right, list(keys), how))

    def paired(self, within: str, order: str) -> Self:
        rows = self.spread(within).frame
        left, right = (
            rows.toDF(*(f"{side}_{name}" for name in self.columns)) for side in ("left", "right")
        )
        is_pair = F.col(f"left_{within}") == F.col(f"right_{within}")
        is_pair &= F.col(f"left_{order}") < F.col(f"right_{order}")
        return self._of(left.join(right.hint("merge"), is_pair, "inner"))

    def union(self, other: Self) -> Self:
        return self._of(self.frame.unionByName(other.frame, allowMissingColumns=True))

    def aggregate(self, keys: Sequence[str], /, **figures: Figure) -> Self:
        found = (getattr(F, how)(of).alias(name) for name, (how, of) in figures.items())
        return self._of(self.frame.groupBy(*keys).agg(*found))

    def lowest(self, rows: int, *order: str) -> Self:
        # Every task sends its own lowest rows to one last task, so their number must be bounded.
        few = self.frame.coalesce(min(self._tasks, _MOST_SAMPLERS))
        return self._of((few.orderBy(*map(_ordered, order)) if order else self.frame).limit(rows))

    def collect(self) -> pa.Table:
        if hasattr(type(self.frame), "toArrow"):
            return self.frame.toArrow()

        def serialise(batch: pa.Table) -> dict[str, list[bytes]]:  # for Spark 3.5
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
                stream.write(batch)
            return {"stream": [sink.getvalue().to_pybytes()]}

        streams = self.map(serialise, {"stream": pa.binary()}).frame.collect()
        parts = [pa.ipc.open_stream(bytes(row.stream)).read_all() for row in streams]
        return pa.concat_tables(parts) if parts else self.schema.empty_table()

    def stash(self, folder: str) -> Self:
        with writing.of(self.frame, folder.rpartition("/")[0]):
            self.frame.write.options(**_PARQUET).parquet(for_spark(folder))
        reader = self.frame.sparkSession.read.schema(self.frame.schema)
        return self._of(reader.parquet(for_spark_reader(folder)))

    def _of(self, frame: DataFrame) -> Self:
        return type(self)(frame)

    @property
    def _tasks(self) -> int:
        partitions = self.base.sparkSession.conf.get("spark.sql.shuffle.partitions")
        return int(partitions) if partitions and partitions.isdigit() else 200


def spark_schema(types: Types | pa.Schema) -> T.StructType:
    return from_arrow_schema(pa.schema(types), prefer_timestamp_ntz=True)


def arrow_schema(schema: T.StructType) -> pa.Schema:
    return pa.schema((each.name, _arrow_type(each.dataType)) for each in schema)


def quoted(name: str) -> str:
    """Return a column's name such that Spark's parser finds nothing else in it."""
    return f"`{name.replace('`', '``')}`"


def _column(name: str) -> Column:
    return F.col(quoted(name))


def _ordered(order: str) -> Column:
    return F.desc(order[1:]) if order.startswith("-") else F.asc(order)


def _arrow_type(kind: T.DataType) -> pa.DataType:
    """Convert a Spark type to Arrow's, or to null if there is none.

    A source may have a type that Arrow lacks. That matters only if its column is read.
    """
    try:
        return to_arrow_type(kind, **_IN_UTC)
    except (PySparkException, TypeError):
        return pa.null()
