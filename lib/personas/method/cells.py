"""Turn a column of cells into numbers, dates or tidy text. Unreadable cells become null."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

EMPTY_MARKERS = pa.array(
    [
        *("", "-", "?", "na", "n/a", "nan", "nat", "null", "none", "<na>", "\\n"),
        *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    ]
)
SECONDS_A_DAY = 86_400

_CURRENCY_OR_PERCENT = r"\s*(?:(?:us|r|a|c)?\p{Sc}|%|eur|usd|gbp|chf)\s*"
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_ISO_FORMAT = None if pd.__version__ < "2" else "ISO8601"  # pandas 1 reads it by default
_CLEAR_DATES = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%m", "%Y/%m", "%m/%Y", "%d.%m.%Y"),
    *("%b-%Y", "%b %Y", "%B-%Y", "%B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_ORDERED_DATES = {
    "month_first": ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"),
    "day_first": ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"),
}
_CLOCKS = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DATE_LIKE = r"^(\d{1,4}[-/. ]?[a-z]{3,9}[-/. ]?\d\d|[a-z]{3,9}[- ]\d|\d+[-/]\d|\d+\.\d+\.\d)"


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def to_text(cells: pa.Array) -> pa.Array:
    """Text without the differences that people don't mean: case, spacing and Unicode form."""
    return _on_distinct(cells.cast(pa.string()), _tidy)


def to_numbers(cells: pa.Array, decimal: str = "point") -> pa.Array:
    """Numbers whose decimal mark is a `point` or a `comma`. `15%` is 15 and `true` is 1."""
    if is_text(cells):
        return _on_distinct(cells, lambda distinct: _numbers(distinct, decimal))
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # Arrow's direct cast can be off in the last bit
    numbers = cells.cast(pa.float64(), safe=False)
    return pc.if_else(pc.is_nan(numbers), None, numbers)


def to_days(cells: pa.Array, order: str = "month_first") -> pa.Array:
    """Days since 1970 in UTC. `order` is `month_first`, `day_first` or a strptime format."""
    if is_text(cells):
        return _on_distinct(cells, lambda distinct: _days(_tidy(distinct), order))
    if pa.types.is_integer(cells.type):
        return to_days(cells.cast(pa.string()), order)
    seconds = cells.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
    return pc.divide(seconds.cast(pa.float64()), SECONDS_A_DAY)


def _on_distinct(cells: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    coded = cells.dictionary_encode()
    return convert(coded.dictionary).take(coded.indices)


def _tidy(text: pa.Array) -> pa.Array:
    text = pc.utf8_lower(pc.utf8_normalize(text, "NFKD"))
    text = pc.utf8_trim(pc.replace_substring_regex(text, r"[\s\x00]+", " "), " ")
    return pc.if_else(pc.is_in(text, EMPTY_MARKERS), None, text)


def _numbers(text: pa.Array, decimal: str) -> pa.Array:
    mark, other = (".", ",") if decimal == "point" else (",", ".")
    if decimal == "point" and pc.all(pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$")).as_py():
        return text.cast(pa.float64())
    text = _tidy(text)
    for pattern, replacement in (
        (_CURRENCY_OR_PERCENT, ""),
        (r"^\((.*)\)$|^\x{2212}(.*)$|^(.*\d)-$", r"-\1\2\3"),
        (r"^\+", ""),
        ("^true$", "1"),
        ("^false$", "0"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    grouping = rf"[{other} '\x{{2019}}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{2,3}})*{grouping}\d{{3}})"
    number = rf"^-?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    text = pc.replace_substring(pc.replace_substring_regex(text, grouping, ""), mark, ".")
    return text.cast(pa.float64())


def _days(text: pa.Array, order: str) -> pa.Array:
    cells = text.to_pandas().str.upper()
    days = np.full(len(cells), np.nan)

    def attempt(where: pa.Array, formats: Sequence[str | None]) -> None:
        candidates = where.fill_null(False).to_numpy(zero_copy_only=False)
        for pattern in formats:
            unread = candidates & np.isnan(days)
            if not unread.any():
                return
            times = pd.to_datetime(cells[unread], format=pattern, errors="coerce", utc=True)
            seconds = times.dt.tz_localize(None).to_numpy("datetime64[s]")
            days[unread] = (seconds - np.datetime64(0, "s")) / np.timedelta64(1, "D")

    if order not in _ORDERED_DATES:
        attempt(text.is_valid(), [order])
    dates = [*_CLEAR_DATES, *_ORDERED_DATES.get(order, ())]
    attempt(pc.match_substring_regex(text, _ISO_DATE), [_ISO_FORMAT])
    date_like = pc.match_substring_regex(text, _DATE_LIKE)
    # Only to save time: a month's name rules out the formats that are all digits.
    has_name = pc.and_(date_like, pc.match_substring_regex(text, "[a-z]{3}"))
    attempt(has_name, [date for date in dates if "%b" in date.lower()])
    attempt(pc.and_not(date_like, has_name), dates)
    with_clock = pc.and_(date_like, pc.match_substring(text, ":"))
    attempt(with_clock, [date + clock for date, clock in product(dates, _CLOCKS)])
    return pa.array(days, from_pandas=True)
