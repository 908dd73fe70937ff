"""Parse a source on Spark. `prepare`, `inspect` and `select` all read through here."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas.config import ColumnSettings, Settings
from personas.errors import InputError
from personas.features import cells, dates, names, packing
from personas.features.column_kinds import infer_schema
from personas.features.decoding import spellings_in
from personas.features.encoding import Encoding
from personas.features.inputs import warn_of_unreadable
from personas.features.schema import Column as SchemaColumn
from personas.features.schema import Schema, plain
from personas.features.spellings import Hints
from personas.spark.frames import array_column, collect, counts_by, draw
from personas.spark.sources import Source

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 2_000_000


@dataclass(frozen=True)
class Survey:
    """A source's schema, and the part that each column plays. Names are the source's own."""

    schema: Schema
    left_out: dict[str, str]
    types: dict[str, str]
    label: str | None
    id: str | None
    time: str | None
    group: str | None
    answers: tuple[str, ...]
    raw: tuple[SchemaColumn, ...]
    spellings: dict[str, dict[str, str]]
    zoned: tuple[str, ...]

    @property
    def candidates(self) -> list[SchemaColumn]:
        """The columns that may become features."""
        barred = {self.label, self.id, *self.answers, *self.left_out}
        return [column for column in self.schema.columns if column.name not in barred]

    @property
    def deciding(self) -> list[SchemaColumn]:
        """The columns that Spark itself reads, to label and split the rows."""
        wanted = {self.time, *([self.label] if self.label else self.answers)}
        return [column for column in self.schema.columns if column.name in wanted]


def survey(source: Source, settings: Settings) -> Survey:
    data, columns = settings.data, settings.columns
    given = {"label": data.label, "id": data.id, "time": data.time, "group": data.group}
    roles = {
        role: None if name is None else names.require(name, source.names, f"--{role}")
        for role, name in given.items()
    }
    dropped = [names.require(name, source.names, "--drop") for name in data.drop]
    dropped += filter(None, (names.find(name, source.names) for name in columns.ignore))
    label = roles["label"]
    if label and label in (*dropped, roles["id"], roles["time"], roles["group"]):
        raise InputError(f"the label {label!r} cannot also be dropped, or be the id, time or group")
    left_out = dict.fromkeys(dropped, "dropped on request")
    if roles["group"]:
        left_out[roles["group"]] = "the group: held-out rows have other values"

    flag = "--predictions" if data.predictions else "--costs or --scores"
    answers = source.algorithms or [
        names.require(name, source.names, flag) for name in data.predictions or data.performance
    ]
    read_by_models = [
        names.require(name, source.names, "a fitted regressor")
        for name in settings.pool_needs["columns"]
    ]
    raw = list(dict.fromkeys([*answers, *read_by_models]))
    if label in raw:
        raise InputError(f"the label {label!r} cannot also be a prediction or a model's input")

    unread = {*dropped, roles["id"]} - {roles["time"], roles["group"], *raw}
    cells_seen = sample(source, [name for name in source.names if name not in unread])
    if len(cells_seen) == 0:
        raise InputError("the input has a header and no rows; check the export that wrote it")
    types = {
        names.require(name, source.names, "columns.types"): kind
        for name, kind in columns.types.items()
    }
    schema, unusable = infer_schema(cells_seen, hints(source, columns, types))
    require_kind(schema, cells_seen, label, "--label", ("number",))
    require_kind(schema, cells_seen, roles["time"], "--time", ("date", "number"))
    for name in answers:
        require_kind(schema, cells_seen, name, flag, ("number",))
    for name in read_by_models:
        require_kind(schema, cells_seen, name, "a fitted regressor", ("number", "date", "category"))
    return Survey(
        schema,
        left_out | unusable,
        types,
        **roles,
        answers=tuple(answers),
        raw=tuple(map(schema.column, raw)),
        spellings=spellings_in(cells_seen, schema),
        zoned=tuple(
            name
            for name in (column.name for column in schema.columns if column.kind == "date")
            if name in source.zoned or dates.names_a_zone(plain(cells_seen[name]))
        ),
    )


def is_finite(number: Column) -> Column:
    return F.coalesce(F.abs(number) < np.inf, F.lit(False))


def hints(source: Source, settings: ColumnSettings, types: dict[str, str]) -> Hints:
    fixed = {"number": settings.decimal, "date": settings.dates}
    # Semicolons are the mark of a locale with decimal commas, but they prove nothing.
    usual = {} if source.separator == ";" else {"number": "point"}
    return Hints(types, {kind: value for kind, value in fixed.items() if value}, usual)


def sample(source: Source, wanted: list[str]) -> pa.Table:
    """Rows from all over the source, under their own column names."""
    stored, take_out = source.for_arrow(wanted)
    rows = source.rows.select(*stored).toDF(*(f"c{at}" for at in range(len(stored))))
    hashable = [column.name for column in rows.schema if "map<" not in column.simpleString()]
    size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(len(wanted), 1))
    return take_out(collect(draw(rows, size, F.lit(0), *hashable)))


def number_column(source: Source, name: str, role: str, settings: ColumnSettings) -> Schema:
    """The schema of one column, which must hold numbers."""
    cells_seen = sample(source, [name])
    schema, _ = infer_schema(cells_seen, hints(source, settings, {}))
    require_kind(schema, cells_seen, name, role, ("number",))
    return schema


def parse(
    source: Source,
    schema: Schema,
    carried: dict[str, Column],
    raw: Sequence[SchemaColumn] = (),
    encoding: Encoding | None = None,
    apart: Sequence[SchemaColumn] = (),
) -> DataFrame:
    """The `carried` columns as they are, `content`, `unreadable`, any `raw`, and the parsed values.

    Those come packed or, given an encoding, as `features`. The ones `apart` also come by slot.
    """
    (stored, take_out), width = source.for_arrow(schema.names), len(carried)
    selected = source.rows.select(
        *(column.alias(name) for name, column in carried.items()),
        *(column.alias(f"wanted{position}") for position, column in enumerate(stored)),
    )
    fields = [
        *selected.schema.fields[:width],
        T.StructField("content", T.LongType()),
        T.StructField("unreadable", T.ArrayType(T.StringType())),
    ]
    if raw:
        fields.append(T.StructField("raw", T.StructType(list(map(_field, raw)))))
    if encoding:
        fields.append(T.StructField("features", T.ArrayType(T.FloatType())))
    else:
        fields += map(T.StructField, packing.PACKED, (T.BinaryType(), T.StringType()))
    fields += map(_field, apart)
    output_names = [field.name for field in fields]

    def parse_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            table = take_out(pa.table(batch).select(range(width, batch.num_columns)))
            parsed = schema.parse(table)
            if encoding:
                values = [array_column(encoding.transform(parsed))]
            else:
                values = packing.pack(schema, parsed)
            values += (plain(parsed[column.slot]) for column in apart)
            facts = [pa.array(schema.content_hash(parsed)), schema.unreadable(table, parsed)]
            if raw:
                given = [column.as_given(table, parsed) for column in raw]
                facts.append(pa.StructArray.from_arrays(given, [column.slot for column in raw]))
            yield pa.record_batch([*batch.columns[:width], *facts, *values], names=output_names)

    return selected.mapInArrow(parse_batches, T.StructType(fields))


def _field(column: SchemaColumn) -> T.StructField:
    return T.StructField(
        column.slot, T.StringType() if column.kind == "category" else T.DoubleType()
    )


def id_text(key: Column, as_number: bool = False) -> Column:
    """An id or a group, whether it came as `3` or `3.0`; and with `as_number`, as `003`."""
    text = key.cast("string")
    # Spark writes a double of ten million or more with an exponent.
    is_long = text.rlike(r"^-?\d\.\d+E([7-9]|1[0-7])$")
    text = F.when(is_long, text.cast("decimal(38,9)").cast("string")).otherwise(text)
    return F.regexp_replace(text, rf"^(-?){'0*' * as_number}(\d+)(\.0+)?$", "$1$2")


def first_content_id() -> Column:
    return F.format_string("%016x-1", "content")


def content_id(*tie_breakers: Column) -> Column:
    """A row's hash and its number among equal rows."""
    occurrence = F.row_number().over(Window.partitionBy("content").orderBy(*tie_breakers, F.lit(0)))
    return F.format_string("%016x-%d", "content", occurrence)


def check_ids(parsed: DataFrame, name: str) -> None:
    text = F.col("row_id").cast("string")
    is_empty = text.isNull() | (F.trim(text) == "")
    counts = parsed.groupBy(F.when(~is_empty, text).alias("id")).count()
    faults = counts.where(F.col("id").isNull() | (F.col("count") > 1))
    if fault := faults.orderBy("id").first():
        problem = "is empty" if fault.id is None else f"is {fault.id!r}"
        raise InputError(
            f"the id column {name!r} {problem} in {fault['count']:,} rows; "
            "ids must be filled and unique, so mend them or go without --id"
        )


def report_losses(source: Source, parsed: DataFrame, used: set[str]) -> dict[str, int]:
    """Warn of lines and cells that could not be read. Returns the cells' count by column."""
    if notes := source.skipped.get("note"):
        log.info(f"Skipped {notes:,} title, heading or total lines")
    if broken := source.skipped.get("broken"):
        log.warning(f"Set aside {broken:,} lines that do not fit the header")
    failures = counts_by(parsed.select(F.explode("unreadable").alias("name")), "name")
    counts = {name: count for name, count in failures.items() if name in used}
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
