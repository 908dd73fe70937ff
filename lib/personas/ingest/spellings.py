"""Settle how a table spells its numbers and dates, or refuse to guess."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from personas.errors import InputError
from personas.ingest import cells, dates
from personas.ingest.schema import Column, plain

_READERS: dict[str, Callable[..., pa.Array]] = {"number": cells.to_numbers, "date": dates.to_days}
_CHOICES = {"number": ("point", "comma"), "date": ("month_first", "day_first")}
_FIXES = {
    "number": "may have a decimal point or a decimal comma; set columns.decimal to point or comma",
    "date": "may have the day or the month first; set columns.dates to day_first or month_first",
    "year": "may have the year first or last; set columns.dates to year_first, day_first or "
    "month_first",
}
_STRAY_SHARE = 0.05
_EXCEL_SERIAL = r"^[1-7]\d{4}([.,]\d+)?$"  # 1927 to 2119


@dataclass(frozen=True)
class Hints:
    """Hold what is known before looking. `usual` settles only what the table itself leaves open."""

    types: Mapping[str, str] = field(default_factory=dict)  # a kind or a date format, by column
    fixed: Mapping[str, str] = field(default_factory=dict)  # a spelling, by kind
    usual: Mapping[str, str] = field(default_factory=dict)  # a spelling, by kind
    learnt: Mapping[str, str] = field(default_factory=dict)  # a spelling, by column
    codes: Collection[str] = ()  # the columns that pandas had as categories
    # The columns that others read as pandas would, and which so keep numbers that look otherwise.
    literal: Collection[str] = ()
    # By column, the zone that a timestamp was written with, or None if Spark has not kept that.
    zones: Mapping[str, str | None] = field(default_factory=dict)

    def spelling(self, column: Column) -> str | None:
        declared = self.types.get(column.name, "")
        return declared if "%" in declared else self.fixed.get(column.kind)


@dataclass(frozen=True)
class _Finding:
    proven: str | None
    proofs: int  # the cells that have only that reading
    unclear: str | None  # a cell whose value depends on the spelling


@cells.cached_for_few_cells
def readable_share(filled: pa.Array, kind: str, spelling: str | None = None, /) -> float:
    if len(filled) == 0:
        return 1
    choices = [spelling] if spelling else [*_CHOICES[kind], *["year_first"] * (kind == "date")]
    readings = pc.coalesce(*(_READERS[kind](filled, each) for each in choices))
    return float(1 - readings.null_count / len(filled))


def settle(columns: Sequence[Column], sample: pa.Table, hints: Hints) -> dict[str, str]:
    """Settle each number column's decimal mark, and each date column's order or format."""
    spellings, learnt = {}, hints.learnt
    for kind in _CHOICES:
        findings = {}
        for column in (column for column in columns if column.kind == kind):
            values = plain(sample[column.name])
            if given := hints.spelling(column):
                spellings[column.name] = given
            elif kind == "date" and _has_year_first(column, values, learnt.get(column.name)):
                spellings[column.name] = "year_first"
            elif cells.is_text(values):
                findings[column.name] = _examine(column, values, learnt.get(column.name))
            if column.element is None and (kind == "date" or cells.is_text(values)):
                _refuse_excel_serials(column, cells.to_text(values).drop_null(), given)
        # A table is nearly always saved in one locale, so its clear columns settle the rest.
        news = [
            each for name, each in findings.items() if each.proven not in (None, learnt.get(name))
        ]
        of_table = news[0].proven if len({each.proven for each in news}) == 1 else None
        is_sure = sum(each.proofs for each in news) > 1
        for name, found in findings.items():
            earlier = learnt[name] if learnt.get(name) in _CHOICES[kind] else None
            guess = (is_sure and of_table) or earlier or of_table
            usual = hints.usual.get(kind) if found.unclear else None
            if spelling := found.proven or guess or usual:
                spellings[name] = spelling
            elif found.unclear:
                raise _ambiguous(name, kind, found.unclear)
    return spellings


def _has_year_first(column: Column, values: pa.Array, learnt: str | None) -> bool:
    if not cells.is_text(values):
        return False
    filled = values.drop_null()
    if learnt and readable_share(filled, "date", learnt) >= 1 - _STRAY_SHARE:
        return learnt == "year_first"
    if (is_first := dates.year_comes_first(filled)) is None and not learnt:
        raise _ambiguous(column.name, "year", filled[0].as_py())
    return learnt == "year_first" if is_first is None else is_first


def _examine(column: Column, values: pa.Array, learnt: str | None) -> _Finding:
    """Find the spelling of numbers or dates that a column's cells show.

    A few stray cells count as unreadable. They never change how the others are read.
    """
    choices = _CHOICES[column.kind]
    readings = {choice: _READERS[column.kind](values, choice) for choice in choices}
    only = {
        this: values.filter(pc.and_(readings[this].is_valid(), readings[that].is_null()))
        for this, that in (choices, choices[::-1])
    }
    differing = values.filter(pc.not_equal(*readings.values()))
    unclear = differing[0].as_py() if len(differing) else None
    counts = {choice: len(found) for choice, found in only.items()}
    telling = len(differing) + sum(counts.values())
    if learnt in counts:
        against = sum(counts.values()) - counts[learnt]
        if against < telling and against <= max(1, _STRAY_SHARE * telling):
            return _Finding(learnt if counts[learnt] else None, counts[learnt], unclear)

    fewer, more = sorted(choices, key=counts.__getitem__)
    if counts[fewer] > _STRAY_SHARE * counts[more]:
        one, other = (found[0].as_py() for found in only.values())
        raise InputError(
            f"column {column.name!r} mixes {one!r} with {other!r}; "
            f"spell its {column.kind}s one way, or leave it out with --drop"
        )
    if learnt == fewer and counts[more] < len(differing):
        raise _ambiguous(column.name, column.kind, unclear)
    is_stray = counts[more] <= min(1, _STRAY_SHARE * telling)
    return _Finding(None if is_stray else more, counts[more], unclear)


def _ambiguous(name: str, kind: str, cell: str | None) -> InputError:
    return InputError(f"column {name!r}: {cell!r} {_FIXES[kind]}")


def _refuse_excel_serials(column: Column, filled: pa.Array, spelling: str | None) -> None:
    """Refuse a column of dates that also holds counts of days.

    Spreadsheets count days from 1900 or from 1904, and other programs from 1960 or 1970.
    """
    is_serial = pc.match_substring_regex(filled, _EXCEL_SERIAL)
    serials, others = filled.filter(is_serial), filled.filter(pc.invert(is_serial))
    if column.kind == "date":
        is_mixed = readable_share(serials, "date", spelling) < 1
    else:
        is_mixed = len(serials) > 0 and len(others) > 0 and readable_share(others, "date") > 0.5
    if is_mixed:
        raise InputError(
            f"column {column.name!r} has both dates and numbers such as {serials[0]}, which may be "
            "Excel's date serials; format the whole column one way, and save it again"
        )
