"""Parse dates and times as days since 1970. A time without a zone is taken as UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas.ingest import cells
from personas.ingest.cells import SECONDS_A_DAY

_CLEAR = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%Y/%m", "%m/%Y", "%d.%m.%Y"),
    *("%b-%Y", "%b %Y", "%B-%Y", "%B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
    "%G-W%V-%u",
)
_ORDERED = {
    "month_first": ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y", "%m.%d.%y"),
    "day_first": ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y"),
    "year_first": ("%y/%m/%d", "%y-%m-%d", "%y.%m.%d"),
}
_DOTTED = r"\d{4}\.\d+\.\d|\d+\.\d+\.\d{4}|\d\d\.\d\d\.\d\d"  # and not a version such as 1.2.10
_WORDED = r"\d{1,4}[-/. ]?[a-z]{3,9}[-/. ]?\d\d|[a-z]{3,9}[- ]\d"
_SHORT = r"^(?P<first>\d\d)(?P<mark>[-/.])\d\d?[-/.](?P<last>\d\d?)(?:$|[ t,])"
_DAYS_IN_ANY_MONTH = 28
_PERIOD = r"\d{4}[- ]?(?:q[1-4]|w\d\d)|q[1-4][- ]\d{4}"
_DATE = rf"(?:{_PERIOD}|{_WORDED}|\d+[-/]\d|{_DOTTED}).*?"
_CLOCK = (
    r"(?P<hour>[01]?\d|2[0-3])(?::?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d)(?:[.,]\d+)?)?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|(?P<ahead>[-+]\d\d):?(?P<ahead_minutes>\d\d)?)?"
)
_COMPACT = (  # with what each is spelt out as
    (r"^((?:19|20)\d\d)(\d\d)$", r"\1-\2"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)[-:_ t]?(\d.*)", r"\1-\2-\3t\4"),
)


@cells.cached_for_few_cells
def to_days(values: pa.Array, order: str = "month_first", /) -> pa.Array:
    """Return dates as days since 1970.

    `order` is `month_first`, `day_first`, `year_first` or a strptime format.
    """
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        seconds = values.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
    else:
        text = cells.to_text(values)
        seconds = cells.on_distinct(text, lambda distinct: _seconds(distinct, order))
    return pc.divide(seconds.cast(pa.float64()), SECONDS_A_DAY)


@cells.cached_for_few_cells
def year_comes_first(values: pa.Array) -> bool | None:
    """Tell whether the year comes first in dates such as `10-03-04`.

    None if nothing shows which.
    """
    distinct = cells.to_text(values).drop_null().unique()
    short = distinct.filter(pc.match_substring_regex(distinct, _SHORT))
    first, mark, last = (part.to_numpy(False) for part in pc.extract_regex(short, _SHORT).flatten())
    as_first = to_days(short, "year_first").is_valid()
    as_last = pc.coalesce(to_days(short, "day_first"), to_days(short, "month_first")).is_valid()
    lead = cells.count(as_first) - cells.count(as_last)
    if abs(lead) > 0.05 * len(short) or not cells.count(as_first):
        return bool(lead > 0)
    # The days of a month take more different values than the years of a table do.
    is_day = [len(set(end) - {"00"}) >= _DAYS_IN_ANY_MONTH for end in (first, last)]
    if is_day[0] != is_day[1]:
        return is_day[1]
    return None if (mark == "-").any() else False  # with other marks, it is seldom first


def zones_in(values: pa.Array) -> set[str]:
    """Return the zones that these times name, with the empty text for times that name none."""
    if pa.types.is_timestamp(values.type):
        return {values.type.tz or ""} if values.null_count < len(values) else set()
    parts = _parts(cells.to_text(values.unique()))
    return {zone.upper() for zone in parts["zone"].drop_null().unique().to_pylist()}


def _seconds(text: pa.Array, order: str) -> pa.Array:
    parts = _parts(text)

    def number(name: str) -> np.ndarray:
        return np.asarray(cells.to_numbers(parts[name]).fill_null(0))

    formats = (*_CLEAR, *_ORDERED.get(order, ()))
    # There are few different days, however many different times.
    day = cells.on_distinct(parts["day"], lambda distinct: _read(distinct, formats))
    hour = cells.on_24_hours(number("hour"), parts["half"].to_numpy(zero_copy_only=False))
    ahead = 60 * number("ahead") + np.copysign(number("ahead_minutes"), number("ahead"))
    seconds = pc.add(day, 60 * (60 * hour + number("minute") - ahead) + number("second"))
    return seconds if order in _ORDERED else pc.coalesce(_read(text, (order,)), seconds)


@cells.cached_for_few_cells
def _parts(text: pa.Array) -> dict[str, pa.Array]:
    if cells.count(pc.match_substring_regex(text, r"^\d{6}")):
        for pattern, spelt_out in _COMPACT:
            text = pc.replace_substring_regex(text, pattern, spelt_out)
    # A bare number after a space is no clock: it may be the year of `4 march 2021`.
    spaced = pc.replace_substring_regex(
        text, r",? (\d\d?(?::\d| ?[ap]m))", r"t\1", max_replacements=1
    )
    found = pc.extract_regex(spaced, rf"^(?P<day>{_DATE})(?:t{_CLOCK})?$")
    return dict(zip((field.name for field in found.type), found.flatten(), strict=True))


def _read(text: pa.Array, formats: tuple[str, ...]) -> pa.Array:
    return pa.array([_by_first(cell or "", formats) for cell in text.to_pylist()], pa.float64())


@lru_cache(maxsize=2**16)  # every batch of rows has much the same days
def _by_first(cell: str, formats: tuple[str, ...]) -> float | None:
    """Use Python's parser, since pandas' ends at the year 2262 and Arrow's takes 31 February."""
    for text, pattern in product(dict.fromkeys([cell, _first_day(cell)]), formats):
        with suppress(ValueError):
            time = datetime.strptime(text.upper(), pattern)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp() // 1
    return None


def _first_day(cell: str) -> str:
    """Spell out the start of a quarter or of an ISO week. Other text stays as it is."""
    year_first = re.sub(r"^(q\d)[- ](\d{4})$", r"\2\1", cell)
    if quarter := re.fullmatch(r"((?:19|20)\d\d)[- ]?q([1-4])", year_first):
        return f"{quarter[1]}-{3 * int(quarter[2]) - 2}"
    return re.sub(r"^((?:19|20)\d\d)[- ]?w(\d\d)$", r"\1-w\2-1", cell)
