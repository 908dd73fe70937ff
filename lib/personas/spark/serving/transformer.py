"""Select inside a Spark ML pipeline. Each batch is parsed by itself, so a stream will do."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
from pyspark.ml import Transformer
from pyspark.ml.param import Param, Params
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas.errors import RunError, SettingsError
from personas.features.inputs import InputRecord
from personas.filesystem.files import StoredFile
from personas.model.constraints import Constraints
from personas.spark.ingest import sources
from personas.spark.udfs import pandas_udf
from personas.store import model_files

_ANSWER = "\x1fanswer"  # a name that no header has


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
            manifest=model.location, digest=model.digest, constraints=vars(constraints)
        )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        model = StoredFile(*map(self.getOrDefault, ("manifest", "digest")))
        if StoredFile.at(model.location) != model:
            raise RunError(f"{model.location} is not the model that this transformer was made from")
        asked, predictor = Constraints(**self.getOrDefault("constraints")), model_files.load(model)
        types, cells = asked.columns(predictor), _cells(dataset, predictor.inputs)

        def select(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
            for rows in batches:
                yield asked.select(model_files.load(model), rows)

        udf = pandas_udf(select, ", ".join(f"{name} {kind}" for name, kind in types.items()))
        added = {name: F.col(f"`{_ANSWER}`")[name] for name in types}
        added["model"] = F.lit(model_files.version_of(model))
        answered = dataset.withColumn(_ANSWER, udf(F.struct(*cells)))
        named = (each.alias(_free(name, dataset.columns)) for name, each in added.items())
        return answered.select("*", *named).drop(F.col(f"`{_ANSWER}`"))


def _cells(dataset: DataFrame, record: InputRecord) -> Iterator[Column]:
    """Yield the columns that the model reads, in types that reach pandas unchanged."""
    found = record.match(dataset.columns)
    for name in dict.fromkeys(column.name for column in record.needed):
        cell, kind = (
            F.col(f"`{found[name].replace('`', '``')}`"),
            dataset.schema[found[name]].dataType,
        )
        if isinstance(kind, T.TimestampType):
            in_utc = sources.without_zone(F.unix_micros(cell) * F.expr("0.000001"))
            cell = in_utc if name in record.zoned else cell.cast("timestamp_ntz")
        elif isinstance(kind, T.LongType) and record.table.column(name).kind == "category":
            cell = cell.cast("string")  # beside a null, pandas would round it to a double
        yield sources.for_arrow(cell, kind).alias(name)


def _free(name: str, taken: list[str]) -> str:
    while name.lower() in map(str.lower, taken):
        name = f"personas_{name}"
    return name
