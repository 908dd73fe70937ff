"""Tell a catalog table's name from a path."""

import os
import re

from personas.errors import SettingsError
from personas.filesystem.locations import absolute

_PART = r"(\w+|`[^`/$]+`)"
_FILE_ENDING = re.compile(
    r"\.(csv|tsv|tab|psv|txt|dat|data|gz|bz2|zip|parquet|pq|delta|xlsx?|ods|jsonl?|ndjson|arff|avro|orc)$",
    re.IGNORECASE,
)


def resolve(location: str) -> str:
    """Leave `[catalog.]schema.table` as it is, and make anything else an absolute path."""
    is_dotted = re.fullmatch(rf"{_PART}(\.{_PART}){{1,2}}", location)
    if is_dotted and not _FILE_ENDING.search(location) and not os.path.exists(location):
        return location
    return absolute(location)


def is_name(resolved: str) -> bool:
    return "/" not in resolved


def check_schema(schema: str) -> None:
    if not re.fullmatch(rf"{_PART}(\.{_PART})?", schema):
        raise SettingsError(
            f"{schema!r} is not a schema; write catalog.schema, with backticks round odd names"
        )


def beside(resolved: str, suffix: str) -> str:
    """Return the place where a table's companion goes.

    Delta leaves folders that start with `_` alone.
    """
    if not is_name(resolved):
        return f"{resolved}/_{suffix}"
    return f"{resolved[:-1]}_{suffix}`" if resolved.endswith("`") else f"{resolved}_{suffix}"
