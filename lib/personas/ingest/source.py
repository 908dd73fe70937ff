"""Hold the user's rows as they came, and take columns out of them by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from personas import caps
from personas.config import ColumnSettings
from personas.engine import Opened, Table, by_name
from personas.ingest import packing
from personas.ingest.csv_lines import JOINT, LINE
from personas.ingest.names import distinct
from personas.ingest.parquet_files import WrittenAs
from personas.ingest.schema import plain
from personas.ingest.spellings import Hints


@dataclass(frozen=True)
class Source:
    """Hold the rows of a user's table, and the names of its columns.

    Its columns are called `c0`, `c1` and so on, so that no user's name reaches Spark's parser.

    A text file has them all in one `LINE`, since Spark pays for each cell that it moves.
    """

    rows: Table
    names: list[str]
    separator: str | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    set_aside: Table | None = None  # the lines that are not rows: kind, file, text
    algorithms: list[str] = field(default_factory=list)  # the columns of a performance table
    prices: list[str] = field(default_factory=list)  # and of their costs, in the same order
    # Timestamps that are read in UTC. Any others are read as the Spark session shows them.
    zoned: tuple[str, ...] = ()
    written_as: WrittenAs = field(default_factory=WrittenAs)
    carried: tuple[str, ...] = ()  # further columns of `rows`, which `take` always passes on

    @classmethod
    def of(cls, opened: Opened) -> Self:
        return cls(opened.rows, distinct(opened.names))

    def as_stored(self, written_as: WrittenAs | None = None) -> Self:
        """Mark it as a stored table, whose times mean the same in every session."""
        return replace(self, zoned=self.timestamps, written_as=written_as or WrittenAs())

    def renamed(self, new_names: dict[str, str]) -> Self:
        names, zoned = ([new_names.get(n, n) for n in each] for each in (self.names, self.zoned))
        written_as = self.written_as.renamed(new_names)
        return replace(self, names=names, zoned=tuple(zoned), written_as=written_as)

    @property
    def timestamps(self) -> tuple[str, ...]:
        """Name the columns of times that have a zone."""
        typed = zip(self.names, self.rows.schema.types, strict=False)
        return tuple(name for name, kind in typed if pa.types.is_timestamp(kind) and kind.tz)

    def hints(self, settings: ColumnSettings, types: dict[str, str]) -> Hints:
        """Return what the settings and the file tell of how its cells are to be read."""
        fixed = {"number": settings.decimal, "date": settings.dates}
        # Semicolons are the mark of a locale with decimal commas, but they prove nothing.
        usual = {} if self.separator == ";" else {"number": "point"}
        return Hints(
            types,
            {kind: value for kind, value in fixed.items() if value},
            usual,
            codes=self.written_as.codes,
            zones={name: self.written_as.zones.get(name) for name in self.timestamps},
        )

    def take(
        self,
        parsed: Sequence[str] = (),
        kept: Mapping[str, str] | None = None,
        texts: Mapping[str, str] | None = None,
    ) -> Table:
        """Return some of the user's columns.

        Those to be `parsed` are called as `cell_names` says. The `kept` ones come unchanged and the
        `texts` as text, each under the name that is its key.
        """
        cells = dict(zip(cell_names(parsed), parsed, strict=True))
        wanted, carried = {**(kept or {}), **(texts or {}), **cells}, self.carried
        if LINE in self.rows.columns:
            split, names = self.splitter(list(wanted.values())), list(wanted)
            return self.rows.map(
                lambda batch: (
                    by_name(batch.select(carried)) | by_name(split(batch).rename_columns(names))
                )
            )
        place = {name: f"c{at}" for at, name in enumerate(self.names)}
        local = set(self.timestamps) - set(self.zoned)
        types = dict.fromkeys(texts or (), pa.string())
        types |= {cell: pa.timestamp("us") for cell, name in cells.items() if name in local}
        return self.rows.select(*carried, **{new: place[wanted[new]] for new in wanted}).cast(types)

    def splitter(self, names: Sequence[str]) -> Callable[[pa.Table], pa.Table]:
        """Return a function that takes these columns out of a batch of a text file's lines."""
        positions = list(map({name: at for at, name in enumerate(self.names)}.__getitem__, names))
        return lambda batch: pa.table(packing.split(plain(batch[LINE]), JOINT, positions), names)

    def sample(self, names: list[str]) -> pa.Table:
        """Return these columns of rows from all over the source."""
        if LINE in self.rows.columns:
            return self.splitter(names)(self.rows.sample(sample_size(len(names)), LINE, salt=0))
        rows = self.take(names).drop(*self.carried)
        return rows.sample(sample_size(len(names)), *rows.hashable, salt=0).rename_columns(names)


def cell_names(names: Sequence[str]) -> list[str]:
    return [f"cell{at}" for at in range(len(names))]


def sample_size(columns: int) -> int:
    return min(caps.INFERENCE_ROWS, caps.INFERENCE_CELLS // max(columns, 1))
