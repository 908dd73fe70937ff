"""Refuse an output that would overwrite something other than an earlier result."""

import re

from pyspark.sql import SparkSession

from personas.errors import RunError
from personas.storage import files, tables
from personas.storage.run_folder import RunFolder

_SELECTION_COLUMNS = {"row_id", "algorithm", "prediction", "model"}


def check_apart(source: str, output: str) -> None:
    """Inside an input folder, an output would be read as data next time."""
    reads_output = files.contains(source, output) or (
        not files.exists(source) and re.fullmatch(_glob_pattern(source), output)
    )
    if reads_output or files.contains(output, source):
        raise RunError(f"the output {output} is, holds or lies in the input; choose another")


def check_outside_run(run: RunFolder, output: str) -> None:
    if any(files.contains(own, output) for own in run.own_locations()):
        raise RunError(f"{output} belongs to the run itself; choose another --output")


def check_selection_table(spark: SparkSession, output: str) -> None:
    if files.is_vacant(output):
        return
    if not (
        tables.is_table(output) and set(tables.read(spark, output).columns) >= _SELECTION_COLUMNS
    ):
        raise RunError(f"{output} holds something other than selections; choose another --output")


def _glob_pattern(source: str) -> str:
    return re.escape(source).replace(r"\*", "[^/]*").replace(r"\?", "[^/]") + "(/.*)?"
