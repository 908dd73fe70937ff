"""Carry the columns of `--segments` along as they are written, apart from the features."""

from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from personas.config import Settings
from personas.ingest import names
from personas.ingest.column_kinds import infer_schema
from personas.spark.ingest import reading
from personas.spark.ingest.sources import Source


@dataclass(frozen=True)
class Segments:
    cells: Column  # an array of text
    record: dict[str, Any]  # their `names`, and the `schema` by which to read them


def segments_of(source: Source, settings: Settings, types: dict[str, str]) -> Segments | None:
    asked = (names.require(name, source.names, "--segments") for name in settings.data.segments)
    if not (wanted := list(dict.fromkeys(asked))):
        return None
    texts = [source.column(name).cast("string") for name in wanted]
    alone = source.rows.select(*(each.alias(f"c{at}") for at, each in enumerate(texts)))
    seen = reading.sample(Source(alone, wanted), wanted)
    schema, _ = infer_schema(seen, reading.hints(source, settings.columns, types))
    return Segments(F.array(*texts), {"names": wanted, "schema": schema.model_dump(mode="json")})
