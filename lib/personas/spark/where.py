"""Keep the rows of a source for which the user's expression in Spark SQL holds."""

import logging
import math
import re
from dataclasses import replace
from typing import cast

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from personas.engine import by_name
from personas.errors import SettingsError
from personas.ingest.cells import SECONDS_A_DAY
from personas.ingest.column_kinds import infer_schema
from personas.ingest.source import Source
from personas.ingest.spellings import Hints
from personas.spark.frames import without_zone
from personas.spark.table import SparkTable

_WHOLE_ROW = "\x1frow"  # a name that no header has


def filtered(source: Source, expression: str, hints: Hints) -> Source:
    """Keep the rows for which a Spark SQL expression holds.

    In the expression, a text file's numbers and dates have their types.
    """
    spoken = expression.replace("``", "`")
    named = [n for n in source.names if re.search(rf"(?<!\w){re.escape(n)}(?!\w)", spoken, re.I)]
    typed = {name: F.col(f"c{source.names.index(name)}") for name in named}
    rows = cast(SparkTable, source.rows).frame
    if source.separator and named:
        rows, typed = _with_types(source, named, hints)
    visible = rows.select(
        F.struct(*source.rows.columns).alias(_WHOLE_ROW),
        *(column.alias(name) for name, column in typed.items()),
    )
    muted = logging.root.manager.disable
    logging.disable(logging.ERROR)  # PySpark would also log the refusal, with a Java stack trace
    try:
        kept = visible.where(expression).select(F.col(f"`{_WHOLE_ROW}`.*"))
        kept.schema  # noqa: B018, Spark Connect analyses a plan only on demand
    except AnalysisException as error:
        cause = str(error).splitlines()[0].split(" Did you mean")[0]
        raise SettingsError(f"--where cannot be applied: {cause}") from error
    finally:
        logging.disable(muted)
    return replace(source, rows=SparkTable(kept))


def _with_types(
    source: Source, names: list[str], hints: Hints
) -> tuple[DataFrame, dict[str, Column]]:
    """Return a text file's lines with these columns parsed, and an expression for each column."""
    schema, _ = infer_schema(source.sample(names), replace(hints, literal=names))
    split, written = source.splitter(names), [f"written{at}" for at in range(len(names))]

    def parse(batch: pa.Table) -> dict[str, pa.Array]:
        cells = split(batch)
        return by_name(cells.rename_columns(written)) | by_name(schema.parse(cells))

    rows = cast(SparkTable, source.rows.add(parse)).frame
    typed = dict(zip(names, map(F.col, written), strict=True))
    for column in schema.columns:
        if column.kind == "date":
            typed[column.name] = without_zone(F.round(F.col(column.slot) * SECONDS_A_DAY))
        elif column.kind == "number":
            typed[column.name] = _exact(rows, typed[column.name], F.col(column.slot))
    return rows, typed


def _exact(rows: DataFrame, text: Column, number: Column) -> Column:
    """Return a column's numbers in a type that holds them exactly.

    A double cannot tell long ids apart, so a column of those is read again from its text.
    """
    digits = F.regexp_extract(text, r"^([-+]?\d{1,38})(\.0*)?$", 1)
    odd = F.count_if(number.isNotNull() & (digits == ""))
    largest, others = rows.agg(F.max(F.abs(number)), odd).collect()[0]
    if (largest or 0) < 2**53 or largest >= 1e38:
        return number
    is_long = largest < 2**63 and not others
    datatype = "bigint" if is_long else f"decimal(38,{37 - int(math.log10(largest))})"
    return F.when(digits != "", digits.cast(datatype)).otherwise(number.cast(datatype))
