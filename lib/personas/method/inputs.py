"""What a model remembers of its input table, and how it applies that to a new one."""

from dataclasses import replace

import pyarrow as pa
from pydantic import BaseModel

from personas.method.encoding import Encoding
from personas.method.inference import Hints, adapt_schema, match_columns
from personas.method.schema import Schema


class InputRecord(BaseModel, frozen=True):
    table: Schema
    encoding: Encoding
    id: str | None = None
    types: dict[str, str] = {}

    def match(self, names: list[str]) -> dict[str, str]:
        """For each remembered column that a new table has, its name there."""
        return match_columns(self.table, self.encoding.columns, names)

    def schema_for(self, sample: pa.Table, hints: Hints) -> Schema:
        """`sample` has the remembered names."""
        hints = replace(hints, types=self.types)
        return adapt_schema(self.table, self.encoding.columns, sample, hints)
