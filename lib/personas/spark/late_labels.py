"""Read labels that arrived after their rows were served, and join them to those selections."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from personas.analysis import hindsight
from personas.config import Settings
from personas.errors import InputError
from personas.features import names
from personas.features.classes import markers_among
from personas.features.inputs import InputRecord
from personas.spark import reading
from personas.spark.scratch import Stash
from personas.spark.sources import Source
from personas.spark.stages.select import new_rows
from personas.spark.udfs import map_arrow
from personas.tasks.task import Task

_SET_APART = "\x1f"  # starts a name that no header has


def read_labels(source: Source, record: InputRecord, settings: Settings, stash: Stash) -> DataFrame:
    """`row_id`, `label` and `weight`."""
    if not record.id and not names.find("row_id", source.names):
        return labelled_rows(source, record, settings, stash).select("row_id", "label", "weight")
    key = names.require(record.id or "row_id", source.names, "the run's --id")
    parsed = _with_labels(source, {"row_id": source.column(key)}, record, settings, stash)
    reading.check_ids(parsed, key)
    return parsed.where(F.col("label").isNotNull())


def labelled_rows(
    source: Source, record: InputRecord, settings: Settings, stash: Stash
) -> DataFrame:
    """Rows encoded as for a selection, with their `label` and `weight`."""
    label, *weight = _roles(source, settings)
    # Without --id, a selection's id is a hash of its row as it was then: without a label.
    rows, passed = new_rows(
        source.renamed({label: _SET_APART}), record, [_SET_APART, *weight], settings, stash
    )
    given = [column for column, _ in passed[-1 - len(weight) :]]
    own = [name for name in ("row_id", "features", "raw") if name in rows.columns]
    cells = rows.select(*own, *(F.col(column).alias(f"c{at}") for at, column in enumerate(given)))
    source = replace(source, rows=cells, names=[label, *weight], zoned=())
    labelled = _with_labels(source, {name: F.col(name) for name in own}, record, settings, stash)
    return labelled.where(F.col("label").isNotNull())


def _roles(source: Source, settings: Settings) -> list[str]:
    roles = {"label": settings.data.label, "weight": settings.data.weight}
    return [
        names.require(name, source.names, f"the run's --{role}")
        for role, name in roles.items()
        if name
    ]


def _with_labels(
    source: Source,
    carried: dict[str, Column],
    record: InputRecord,
    settings: Settings,
    stash: Stash,
) -> DataFrame:
    """The `carried` columns, `weight`, and `label`, which is null where a row has none."""
    label, *weight = wanted = _roles(source, settings)
    kinds = dict.fromkeys(wanted, "number") | ({label: "category"} if record.classes else {})
    schema = reading.typed_columns(
        source, kinds, "--label or --weight" if weight else "--label", settings.columns
    )
    schema = schema.model_copy(update={"words": {label: markers_among(record.classes)}})
    parsed = stash(reading.parse(source, schema, carried, apart=schema.columns))
    reading.report_losses(source, parsed, set(wanted))
    value = F.col(schema.column(label).slot)
    weighs = F.col(schema.column(*weight).slot) if weight else F.lit(1.0)
    value = value if record.classes else F.when(reading.is_finite(value), value)
    is_bad = value.isNotNull() & (~reading.is_finite(weighs) | (weighs < 0))
    if weight and (bad := parsed.where(is_bad).count()):
        raise InputError(f"the weight {weight[0]!r} is empty or negative in {bad:,} labelled rows")
    return parsed.select(*carried, value.alias("label"), weighs.alias("weight"))


def measured(
    selections: DataFrame, labels: DataFrame, standings: dict[str, list[str]], task: Task
) -> tuple[DataFrame, int]:
    """Each selection's `hindsight.SUMS`, and the number of labels that match none.

    `standings` has each model's algorithms, the best first.
    """
    keys = [name for name in ("row_id", "model", "batch") if name in selections.columns]
    own = [name for name in hindsight.READS if name in selections.columns]
    # Where one side's ids are numbers, they have lost any leading zeros.
    as_number = any(dict(side.dtypes)["row_id"] != "string" for side in (selections, labels))
    row_id = reading.id_text(F.col("row_id"), as_number).alias("row_id")
    served = selections.select(row_id, *keys[1:], *own)
    labels = labels.select(row_id, "label", "weight")

    def measure(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            figures = hindsight.by_row(pa.table(batch), standings, task)
            yield pa.record_batch(
                [*(batch[key] for key in keys), *map(pa.array, figures.to_numpy().T)],
                [*keys, *figures],
            )

    fields = [*(f"{key} string" for key in keys), *(f"{name} double" for name in hindsight.SUMS)]
    by_row = map_arrow(served.join(labels, "row_id", "left"), measure, ", ".join(fields))
    return by_row, labels.join(served, "row_id", "left_anti").count()
