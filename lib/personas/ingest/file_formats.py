"""Tell a file's format from its first bytes, since endings such as `.log` say nothing."""

import re
from typing import Literal

from personas.config import CsvSettings
from personas.errors import InputError
from personas.filesystem import files
from personas.ingest.csv_layout import read_text

_UNSUPPORTED = re.compile(r"\.(xlsx?|ods|zip|avro|orc|feather|pkl)$", re.IGNORECASE)
_HEAD_CHARACTERS = 100_000
_JSON_LINE = re.compile(r'\s*\{[ \t]*(?:"(?:[^"\\\n]|\\.)*+"[ \t]*:|\})')
_REFUSED = {
    "ARFF": re.compile(r"(?:\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE),
    "one JSON document": re.compile(r'\s*(?:\[\s*[{\[]|\{\s*")'),
}


def format_of(location: str, settings: CsvSettings) -> Literal["parquet", "json", "csv"]:
    """Name a file's format.

    `json` has one object a line. A format that cannot be read is refused by name.
    """
    filesystem, path = files.locate(location)
    if filesystem.cat_file(path, 0, 4) == b"PAR1":
        return "parquet"
    if _UNSUPPORTED.search(location):
        raise InputError(f"{location} is not CSV, Parquet or Delta; save it as one of those")
    if _JSON_LINE.match(head := read_text(location, settings, _HEAD_CHARACTERS)):
        return "json"
    for name, start in _REFUSED.items():
        if start.match(head):
            raise InputError(f"{location} is {name}; save it as CSV, JSON lines or Parquet")
    return "csv"
