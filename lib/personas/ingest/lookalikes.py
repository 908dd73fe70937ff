"""Tell apart the columns that only look like plain numbers: codes, sizes, dates and paces."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas.ingest import cells, dates

_PADDED_SHARE = 0.01  # fewer cells with a leading zero are slips among numbers
_FEW_SIZES = 30
_FEWEST_MONTHS = 8
_OF_MINUTES = re.compile(r"(^|[\W_])(pace|lap|split|mins?|minutes|mm.?ss)($|[\W_])", re.IGNORECASE)
# A currency, another multiple, or a plain number of six digits or more.
_OF_AMOUNTS = r"\p{Sc}|(?i:eur|usd|gbp|chf)|\d\s?(M|(?i:[kbt]|[mbt]n))$|^-?(\d[., ]?){6,}$"
_OF_HOURS = re.compile(r"hours?|hrs|hh.?mm", re.IGNORECASE)


def are_codes(filled: pa.Array) -> bool:
    """Tell whether tidy cells that can be read as numbers are names, which that would spoil."""
    return _would_merge(filled) or _are_sizes(filled.unique())


def _would_merge(filled: pa.Array) -> bool:
    """Tell whether reading these cells as numbers would make two different ones equal.

    `0117` and `117` would become one number, and so would two long codes that end apart.
    """
    digits = filled.filter(pc.match_substring_regex(filled, r"^\d+$"))
    is_odd = pc.match_substring_regex(digits, r"^0\d|^\d{17}")
    if cells.count(is_odd) <= _PADDED_SHARE * len(filled):
        return False
    distinct = digits.unique()
    return len(distinct.cast(pa.float64()).unique()) < len(distinct)


def _are_sizes(distinct: pa.Array) -> bool:
    """Tell whether cells that look like amounts are codes.

    `6M` and `2T` are sizes if such values are few, and `12B` is a seat if there is a `12A`.
    """

    def count(pattern: str) -> int:
        return cells.count(pc.match_substring_regex(distinct, pattern))

    suffixed = count(r"^\d+ ?[kmbt]$")
    is_amount = count(r"\d[.,]\d+ ?[kmbt]$|\p{Sc}|\d ?[mbt]n$") > 0
    has_other_letters = count(r"^\d+ ?[acd-jln-su-z]$") > suffixed / 10
    is_few = len(distinct) <= _FEW_SIZES and not is_amount
    return suffixed > 0 and (has_other_letters or is_few)


def are_metres(values: pa.Array) -> bool:
    """Tell whether cells such as `0.98 m` have a unit, since nothing shows them to be millions."""
    if not cells.is_text(values):
        return False
    distinct = pc.utf8_trim_whitespace(values.unique())
    has_unit = cells.count(pc.match_substring_regex(distinct, r"\d\s?m$"))
    return bool(has_unit and not cells.count(pc.match_substring_regex(distinct, _OF_AMOUNTS)))


def are_compact_dates(values: pa.Array) -> bool:
    """Tell whether a column of numbers or text is dates such as `20220131`, or months."""
    if not (cells.is_text(values) or values.type in (pa.int32(), pa.int64(), pa.float64())):
        return False
    distinct = cells.to_text(values.unique()).drop_null()
    if not cells.count(pc.match_substring_regex(distinct, r"^(19|20)\d{4}")):
        return False
    is_date = dates.to_days(distinct).is_valid()
    is_month = pc.equal(pc.binary_length(distinct), 6)  # one number in eight looks like a month
    if 0 < cells.count(is_month) < _FEWEST_MONTHS:
        return False
    # One value such as 0 or 99999999 may stand for no date.
    return cells.count(is_date) >= max(0.95 * (len(distinct) - 1), 2)


def counts_minutes(name: str, values: pa.Array) -> bool:
    """Tell whether cells such as `5:47` are minutes and seconds, and not hours and minutes."""
    if not cells.is_text(values) or _OF_HOURS.search(name):
        return False
    distinct = pc.utf8_trim_whitespace(values.unique()).drop_null()
    short = pc.extract_regex(distinct, cells.TWO_PART_CLOCK).drop_null()
    if not len(short):
        return False
    first, second = (np.asarray(part.cast(pa.float64())) for part in short.flatten())
    long = pc.extract_regex(distinct, r"^(?P<hour>\d+):\d\d:\d\d").drop_null()
    hours = np.asarray(long.field("hour").cast(pa.float64()))
    go_on_as_hours = len(hours) > 0 and hours.max() < np.median(first)  # as 59:59 and 1:00:00 do
    is_no_clock = (first > 24).any() or (second % 1).any()
    return bool(_OF_MINUTES.search(name) or is_no_clock or go_on_as_hours)
