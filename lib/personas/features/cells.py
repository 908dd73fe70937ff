"""The canonical form of a cell: a number, or tidy text. Unreadable cells become null.

Each cell is read on its own, so that its value never depends on the rows that come with it.
"""

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

EMPTY_MARKERS = (
    *("", "-", "?", "na", "n/a", "nan", "nat", "null", "none", "<na>", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_NO_NUMBER = pa.scalar(None, pa.float64())
_CURRENCY_OR_PERCENT = r"\s*(?:(?:us|r|a|c)?\p{Sc}|%|eur|usd|gbp|chf)\s*"


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_numeric(datatype: pa.DataType) -> bool:
    types = pa.types
    checks = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean
    return any(check(datatype) for check in (*checks, types.is_duration))


def to_text(cells: pa.Array, words: Sequence[str] = ()) -> pa.Array:
    """Text without the differences that people don't mean: case, spacing, Unicode form, `.0`.

    `words` are empty markers that are values in this column, such as the region `na`.
    """

    def canonical(distinct: pa.Array) -> pa.Array:
        text = tidy(_written(distinct), words)
        return pc.replace_substring_regex(text, r"^(-?\d+)[.,]00?$", r"\1")

    return on_distinct(cells, canonical)


def as_learnt(text: pa.Array, levels: Sequence[str]) -> pa.Array:
    """Give a code back the spelling that it lost as a number: `2134` is the level `02134`."""
    known, text = pa.array(levels, pa.string()), text.cast(pa.string())
    same_number = pc.index_in(on_distinct(text, _as_number), _as_number(known), skip_nulls=True)
    return pc.coalesce(known.take(pc.coalesce(pc.index_in(text, known), same_number)), text)


def to_numbers(cells: pa.Array, decimal: str = "point") -> pa.Array:
    """Numbers whose decimal mark is a `point` or a `comma`.

    `15%` is 15, `true` is 1, and a duration is its seconds.
    """
    if is_text(cells):
        return on_distinct(cells, lambda distinct: _numbers(distinct, decimal))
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
    """Typed cells as a text file would have them."""
    if pa.types.is_timestamp(cells.type):
        text = cells.cast(pa.timestamp("s"), safe=False).cast(pa.string())
        return pc.replace_substring(text, " 00:00:00", "")
    if pa.types.is_floating(cells.type):  # Arrow would write a long code as 1.2e+10
        whole = cells.cast(pa.int64(), safe=False)
        is_whole = pc.equal(whole.cast(cells.type, safe=False), cells)
        return pc.if_else(is_whole, whole.cast(pa.string()), cells.cast(pa.string()))
    return cells.cast(pa.string())


def _as_number(text: pa.Array) -> pa.Array:
    """The shortest spelling of each plain number, exact at any length. Other text is null."""
    text = pc.if_else(pc.match_substring_regex(text, r"^[-+]?\d+(\.\d+|,\d\d?)?$"), text, None)
    for pattern, kept in (r"^\+?(-?)0*(\d.*)", r"\1\2"), (r"[.,](\d*?)0*$", r".\1"), (r"\.$", ""):
        text = pc.replace_substring_regex(text, pattern, kept)
    return text


def _numbers(text: pa.Array, decimal: str) -> pa.Array:
    mark, other = (".", ",") if decimal == "point" else (",", ".")
    text = pc.if_else(pc.equal(text, ""), None, text)
    is_plain = pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$")
    if decimal == "point" and pc.all(is_plain, min_count=0).as_py():
        return text.cast(pa.float64())
    text = tidy(text)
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
