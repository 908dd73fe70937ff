"""Bring cells into their canonical form, which is a number or tidy text.

Unreadable cells become null.

Each cell is read on its own, so that its value never depends on the rows that come with it.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

EMPTY_MARKERS = (
    *("", "-", "?", "na", "n/a", "nan", "nat", "null", "none", "<na>", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
SECONDS_A_DAY = 86_400
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TWO_PART_CLOCK = r"^(?P<first>\d{1,3}):(?P<second>[0-5]\d(?:\.\d+)?)$"

Reader = TypeVar("Reader", bound=Callable[..., Any])

_FEW_CELLS, _FEW_BYTES = 4, 256
_NO_NUMBER = pa.scalar(None, pa.float64())
_CURRENCY_OR_PERCENT = r"\s*(?:(?:us|r|a|c)?\p{Sc}|%|eur|usd|gbp|chf)\s*"
_SUFFIXES = {"k": 3, "m|mn": 6, "b|bn": 9, "t|tn": 12}  # and their powers of ten
_CLOCK = (
    r"^(?:(?P<days>\d+) days?\.? )?(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?$"
)


def cached_for_few_cells(read: Reader) -> Reader:
    """Remember what a function makes of a few cells of text, given its other arguments.

    Arrow compiles each pattern anew at every call, and a column is read several times while its
    spelling is settled. For a single row, that would be most of the time.
    """

    @lru_cache(maxsize=4_096)
    def read_few(texts: tuple[str | None, ...], *others: Any) -> Any:
        return read(pa.array(texts, pa.string()), *others)

    @wraps(read)
    def read_any(cells: pa.Array, *others: Any) -> Any:
        if len(cells) <= _FEW_CELLS and is_text(cells) and cells.nbytes <= _FEW_BYTES:
            return read_few(tuple(cells.to_pylist()), *others)
        return read(cells, *others)

    return cast(Reader, read_any)


def count(mask: pa.Array) -> int:
    """Count the true cells.

    Before pyarrow 16, `true_count` can crash the process on a computed mask.
    """
    return int(pc.sum(mask, min_count=0).as_py())


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_numeric(datatype: pa.DataType) -> bool:
    types = pa.types
    checks = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
    return any(check(datatype) for check in (*checks, types.is_duration))


@cached_for_few_cells
def to_text(cells: pa.Array, words: tuple[str, ...] = (), /) -> pa.Array:
    """Remove the differences that people don't mean: case, spacing, Unicode form and `.0`.

    `words` are empty markers that are values in this column, such as the region `na`.
    """

    def canonical(distinct: pa.Array) -> pa.Array:
        text = tidy(_written(distinct), words)
        return pc.replace_substring_regex(text, r"^(-?\d+)[.,]00?$", r"\1")

    return on_distinct(cells, canonical)


@cached_for_few_cells
def to_numbers(
    cells: pa.Array, decimal: str = "point", counts_minutes: bool = False, /
) -> pa.Array:
    """Parse numbers whose decimal mark is a `point` or a `comma`.

    `15%` is 15, `1.2K` is 1200 and `true` is 1. A duration or a time of day is its seconds.
    `5:47` is hours and minutes, or in a column that `counts_minutes`, minutes and seconds.
    """
    if is_text(cells):
        return on_distinct(cells, lambda distinct: _numbers(distinct, decimal, counts_minutes))
    if pa.types.is_duration(cells.type):
        return pc.divide(to_numbers(cells.cast(pa.int64())), TICKS_A_SECOND[cells.type.unit])
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # Arrow's direct cast can be off in the last bit
    numbers = cells.cast(pa.float64(), safe=False)
    return pc.if_else(pc.is_nan(numbers), _NO_NUMBER, numbers)


def on_distinct(cells: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    coded = cells.dictionary_encode()
    return convert(coded.dictionary).take(coded.indices)


def tidy(text: pa.Array, words: Sequence[str] = ()) -> pa.Array:
    text = pc.utf8_lower(pc.utf8_normalize(text.cast(pa.string()), "NFKD"))
    text = pc.utf8_trim(pc.replace_substring_regex(text, r"[\s\x00]+", " "), " ")
    empty = pa.array([marker for marker in EMPTY_MARKERS if marker not in words])
    return pc.if_else(pc.is_in(text, empty), None, text)


def _written(cells: pa.Array) -> pa.Array:
    """Return typed cells as a text file would have them."""
    if pa.types.is_timestamp(cells.type):
        text = cells.cast(pa.timestamp("s"), safe=False).cast(pa.string())
        return pc.replace_substring(text, " 00:00:00", "")
    if pa.types.is_floating(cells.type):  # Arrow would write a long code as 1.2e+10
        whole = cells.cast(pa.int64(), safe=False)
        is_whole = pc.equal(whole.cast(cells.type, safe=False), cells)
        return pc.if_else(is_whole, whole.cast(pa.string()), cells.cast(pa.string()))
    return cells.cast(pa.string())


def as_number(text: pa.Array) -> pa.Array:
    """Return the shortest spelling of each plain number, exact at any length.

    Other text is null.
    """
    text = pc.if_else(pc.match_substring_regex(text, r"^[-+]?\d+(\.\d+|,\d\d?)?$"), text, None)
    for pattern, kept in (r"^\+?(-?)0*(\d.*)", r"\1\2"), (r"[.,](\d*?)0*$", r".\1"), (r"\.$", ""):
        text = pc.replace_substring_regex(text, pattern, kept)
    return text


def _numbers(text: pa.Array, decimal: str, counts_minutes: bool) -> pa.Array:
    mark, other = (".", ",") if decimal == "point" else (",", ".")
    text = pc.if_else(pc.equal(text, ""), None, text)
    is_plain = pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$")
    if decimal == "point" and pc.all(is_plain, min_count=0).as_py():
        return text.cast(pa.float64())
    text = tidy(text)
    seconds = _clock_seconds(text, counts_minutes)
    for pattern, replacement in (
        (_CURRENCY_OR_PERCENT, ""),
        (r"^\((.*)\)$|^\x{2212}(.*)$|^(.*\d)-$", r"-\1\2\3"),
        (r"^\+", ""),
        *((rf"^([^a-z]*\d) ?(?:{suffix})$", rf"\1e{power}") for suffix, power in _SUFFIXES.items()),
        ("^true$", "1"),
        ("^false$", "0"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    grouping = rf"[{other} '\x{{2019}}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{2,3}})*{grouping}\d{{3}})"
    number = rf"^-?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    text = pc.replace_substring(pc.replace_substring_regex(text, grouping, ""), mark, ".")
    return pc.coalesce(text.cast(pa.float64()), seconds)


def is_time_of_day(cells: pa.Array) -> bool:
    """Tell whether most of the filled cells are times of day, as `08:15` and `8:15 pm` are."""
    if not is_text(cells):
        return False
    filled = tidy(cells.unique()).drop_null()
    return count(pc.less(_clock_seconds(filled), SECONDS_A_DAY)) > len(filled) / 2


def _clock_seconds(text: pa.Array, counts_minutes: bool = False) -> pa.Array:
    """Return the seconds of a time of day, or of a duration that is written like one."""
    if not count(pc.match_substring(text, ":")):
        return pa.nulls(len(text), pa.float64())
    text = pc.replace_substring(text, ",", ".")
    *parts, half = pc.extract_regex(text, _CLOCK).flatten()
    days, hour, minute, second = (
        pc.if_else(pc.equal(part, ""), "0", part).cast(pa.float64()).to_numpy(zero_copy_only=False)
        for part in parts
    )
    hour = on_24_hours(hour, half.to_numpy(zero_copy_only=False))
    clock = pa.array(days * SECONDS_A_DAY + 3_600 * hour + 60 * minute + second, from_pandas=True)
    readings = _minutes_and_seconds(text), clock
    return pc.coalesce(*(readings if counts_minutes else readings[::-1]))  # `1:02.5` is no clock


def _minutes_and_seconds(text: pa.Array) -> pa.Array:
    minutes, seconds = (
        part.cast(pa.float64()) for part in pc.extract_regex(text, TWO_PART_CLOCK).flatten()
    )
    return pc.add(pc.multiply(minutes, 60), seconds)


def on_24_hours(hour: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Convert hours to the 24-hour clock. `half` is `am`, `pm` or neither."""
    return np.select([half == "am", half == "pm"], [hour % 12, hour % 12 + 12], hour)


def date_text(days: float) -> str:
    """Write a parsed date, with its time of day if it has one."""
    return str(np.datetime_as_string(np.datetime64(round(days * SECONDS_A_DAY), "s"), "auto"))
