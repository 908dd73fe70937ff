"""Cut text files between their records, so that tasks can read them a part at a time.

A quoted cell may hold a line break. So a cut in the middle of a file goes only where twenty
well-formed rows follow. Inside a cell that cannot happen, short of a cell that holds such a table.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from fsspec.utils import infer_compression

from personas.config import CsvSettings
from personas.filesystem import files
from personas.ingest.csv_layout import MAX_CELL_CHARACTERS, Layout, opened

PART_BYTES = 32 << 20
QUOTED = r'"(?:[^"]++|"")*+"'

_SEARCHED_BYTES = 1 << 20
_PROVING_ROWS = 20


@dataclass(frozen=True)
class Part:
    """Stand for the records of a file from near one of its `offsets` to near the next."""

    location: str
    layout: Layout
    settings: CsvSettings
    offsets: range  # in bytes
    number: int

    @classmethod
    def all_of(cls, location: str, layout: Layout, settings: CsvSettings) -> list["Part"]:
        """Cut a file into the parts that tasks can read side by side.

        Only an uncompressed UTF-8 file can be read from its middle.
        """
        size = max(files.size(location), 1)
        can_seek = is_utf8(settings) and not infer_compression(location)
        offsets = range(0, size, PART_BYTES if can_seek else size)
        return [cls(location, layout, settings, offsets, at) for at in range(len(offsets))]

    def texts(self) -> Iterator[str]:
        """Yield its text in pieces of whole records. A byte that is no text becomes U+FFFD."""
        if len(self.offsets) == 1:
            with opened(self.location, self.settings, errors="replace") as file:
                yield from _whole_records(file, self.layout)
        elif (start := self._cut_near(self.offsets[self.number]) if self.number else 0) is not None:
            # Where no cut is found, the part before runs on.
            end = next(filter(None, map(self._cut_near, self.offsets[self.number + 1 :])), None)
            filesystem, path = files.locate(self.location)
            yield filesystem.cat_file(path, start, end).decode(errors="replace")

    def _cut_near(self, offset: int) -> int | None:
        filesystem, path = files.locate(self.location)
        text = filesystem.cat_file(path, offset, offset + min(_SEARCHED_BYTES, self.offsets.step))
        return None if (start := record_start(text, self.layout)) is None else offset + start


def is_utf8(settings: CsvSettings) -> bool:
    return codecs.lookup(settings.encoding).name.removesuffix("-sig") == "utf-8"


def record_start(text: bytes, layout: Layout) -> int | None:
    """Find where a record surely starts, in bytes from the middle of a file."""
    separator, end = map(re.escape, (layout.separator, layout.line_end))
    cell = rf'(?: *+{QUOTED} *+|[^"{separator}\r\n]*+)'
    others = len(layout.header) - 1 - (not layout.header[-1])
    row = rf"{cell}(?:{separator}{cell}){{{others}}}{separator}?\r?{end}"
    found = re.search(rf"{end}(?=(?:{row}){{{_PROVING_ROWS}}})".encode(), text)
    return found.end() if found else None


def _whole_records(file: IO[str], layout: Layout) -> Iterator[str]:
    """Read a file from its start, in pieces that each end where a record does."""
    separator, end = map(re.escape, (layout.separator, layout.line_end))
    cell = rf'(?: *+{QUOTED}|(?! *+"))[^{separator}{end}]*+'
    records, text = re.compile(rf"(?:{cell}(?:{separator}{cell})*+{end})*+"), file.read(PART_BYTES)
    while more := file.read(PART_BYTES):
        cut = found.end() if (found := records.match(text)) else 0
        if len(text) - cut > MAX_CELL_CHARACTERS:  # a quote never closes, so the file is refused
            cut = len(text)
        yield text[:cut]
        text = text[cut:] + more
    yield text
