"""Select inside a Spark ML pipeline, for a DataFrame or a stream.

Whatever depends on the whole batch is settled before the UDF runs, so that no answer follows the
partitions. A stream cannot be seen whole, so the validation rows stand in for it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml import Transformer
from pyspark.ml.param import Param, Params
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas import caps
from personas.errors import RunError, SettingsError
from personas.features.inputs import InputRecord
from personas.filesystem.files import StoredFile
from personas.ingest import zones
from personas.ingest.schema import Schema
from personas.ingest.spellings import Hints
from personas.model.constraints import Constraints, Sample
from personas.model.predictor import Predictor
from personas.routing.limits import Limits
from personas.spark import frames
from personas.spark.table import SparkTable, quoted, spark_schema
from personas.spark.udfs import pandas_udf
from personas.store import model_files

_ANSWER, _REPEAT = "\x1fanswer", "\x1frepeat"  # names that no header has


class PersonaTransformer(
    Transformer, DefaultParamsReadable["PersonaTransformer"], DefaultParamsWritable
):
    """Add a selection's columns to a DataFrame. One whose name is taken gets `personas_` in front.

    It refers to one model of a run, which never changes. A saved copy needs that run.
    """

    manifest: Param[str] = Param(Params._dummy(), "manifest", "the model's model.json")
    digest: Param[str] = Param(Params._dummy(), "digest", "of that file")
    constraints: Param[dict[str, Any]] = Param(Params._dummy(), "constraints", "as in Run.select")

    @classmethod
    def of(cls, model: StoredFile, constraints: Constraints) -> "PersonaTransformer":
        constraints.check(model_files.load(model))
        if constraints.balance is not None:
            raise SettingsError("a balance is for calls of predict, which come one after another")
        return cls()._set(
            manifest=model.location,
            digest=model.digest,
            constraints=vars(constraints) | {"quantiles": constraints.levels},
        )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        model = StoredFile(*map(self.getOrDefault, ("manifest", "digest")))
        if StoredFile.at(model.location) != model:
            raise RunError(f"{model.location} is not the model that this transformer was made from")
        asked, predictor = Constraints(**self.getOrDefault("constraints")), model_files.load(model)
        types, cells = asked.columns(predictor), list(_cells(dataset, predictor.inputs))
        repeat = F.lit(1)
        if asked.explore is not None and not dataset.isStreaming:  # equal rows are drawn apart
            equals = Window.partitionBy(F.to_json(F.struct(*cells)))
            repeat = F.row_number().over(equals.orderBy(F.xxhash64(F.to_json(F.struct("*")))))
        given = dataset.withColumn(_ANSWER, F.struct(*cells, repeat.alias(_REPEAT)))
        schema, limits = _settled(given.select(f"`{_ANSWER}`.*"), predictor, asked)

        def select(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
            loaded = replace(model_files.load(model), limits=limits)
            for rows in batches:
                yield loaded.select(*_encoded(rows, loaded, asked, schema))

        udf = pandas_udf(select, spark_schema(types))
        added = {name: F.col(f"`{_ANSWER}`")[name] for name in types}
        added["model"] = F.lit(model_files.version_of(model))
        answered = given.withColumn(_ANSWER, udf(F.col(f"`{_ANSWER}`")))
        named = (each.alias(_free(name, dataset.columns)) for name, each in added.items())
        return answered.select("*", *named).drop(F.col(f"`{_ANSWER}`"))


def _settled(
    cells: DataFrame, predictor: Predictor, asked: Constraints
) -> tuple[Schema | None, Limits]:
    """Return how the batch spells its cells, and its limits. A sample is drawn only if needed."""
    record = predictor.inputs
    parsed = {column.name for column in record.needed if column.kind != "category"}
    has_spellings = any(kind == "string" for name, kind in cells.dtypes if name in parsed)
    if cells.isStreaming or not (has_spellings or asked.need_the_batch):
        return None, asked.limits_as_in_validation(predictor)
    written = SparkTable(cells.withColumn(_ANSWER, F.to_json(F.struct("*"))))
    rows = written.sample(caps.BUDGET_ROWS, _ANSWER).drop_columns(_ANSWER).to_pandas()
    schema = record.schema_for(record.cells_of(_with_zones(rows, record)), Hints())

    def sample() -> Sample:
        count = len(rows) if len(rows) < caps.BUDGET_ROWS else cells.count()
        return *_encoded(rows, predictor, asked, schema), count

    return schema, asked.limits(predictor, sample)


def _encoded(
    rows: pd.DataFrame, predictor: Predictor, asked: Constraints, schema: Schema | None
) -> tuple[np.ndarray, pd.DataFrame]:
    given = _with_zones(rows, predictor.inputs)
    return asked.encoded(predictor, given, schema, rows[_REPEAT].to_numpy())


def _with_zones(rows: pd.DataFrame, record: InputRecord) -> pd.DataFrame:
    """Mark the times that `_cells` turned into UTC as such."""
    zoned = [name for name in rows if record.table.zones.get(name) and rows[name].dtype.kind == "M"]
    return rows.assign(**{name: rows[name].dt.tz_localize("UTC") for name in zoned})


def _cells(dataset: DataFrame, record: InputRecord) -> Iterator[Column]:
    """Yield the columns that the model reads, in types that reach pandas unchanged."""
    found = record.match(dataset.columns)
    for name in dict.fromkeys(column.name for column in record.needed):
        cell = F.col(quoted(found[name]))
        kind = dataset.schema[found[name]].dataType
        if isinstance(kind, T.TimestampType):
            in_utc = frames.without_zone(F.unix_micros(cell) * F.expr("0.000001"))
            cell = in_utc if name in record.zoned else cell.cast("timestamp_ntz")
        elif isinstance(kind, T.TimestampNTZType) and (zone := record.table.zones.get(name)):
            raise zones.now_local(name, zone)
        elif isinstance(kind, T.LongType) and record.table.column(name).kind == "category":
            cell = cell.cast("string")  # beside a null, pandas would round it to a double
        yield frames.for_arrow(cell, kind).alias(name)


def _free(name: str, taken: list[str]) -> str:
    while name.lower() in map(str.lower, taken):
        name = f"personas_{name}"
    return name
