"""Code and mask the levels of a category.

One that few rows share could single a person out, so it is masked.

A masked level is a hash of its text. It keeps its code, and new rows still match it.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from personas.ingest import cells

FEWEST_SHARING = 5  # rows, for a level or a word to be stored in readable form

_MASK, _AND_NUMBER = "RARE:", "=NUMBER:"  # no level is mistaken for these, since all are lower case
_WITHHELD = "WITHHELD"


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def masked(levels: Sequence[str]) -> list[str]:
    """Replace levels by their hashes.

    A level that is a number also gets that number's hash, so that `2134` finds `02134`.
    """
    numbers = cells.as_number(pa.array(levels, pa.string())).to_pylist()
    return [
        level
        if is_masked(level)
        else _MASK + digest(level) + (_AND_NUMBER + digest(number) if number else "")
        for level, number in zip(levels, numbers, strict=True)
    ]


def withheld(level: str) -> str:
    """Drop a masked level's hashes, which a guess could confirm. No cell matches it any more."""
    return _WITHHELD + _AND_NUMBER * (_AND_NUMBER in level) if is_masked(level) else level


def is_masked(level: str) -> bool:
    return level.startswith((_MASK, _WITHHELD))


def readable(levels: Sequence[str]) -> list[str]:
    return [level for level in levels if not is_masked(level)]


def has_masked_number(levels: Sequence[str]) -> bool:
    return any(_AND_NUMBER in level for level in levels)


def codes(text: pa.Array, levels: tuple[str, ...]) -> pa.Array:
    """Return each cell's position among the levels, or null."""
    known, hashes, _ = _lookups(levels)
    found = pc.index_in(text, known)
    if not hashes or found.null_count == text.null_count:
        return found
    return pc.coalesce(found, _find(pc.if_else(found.is_null(), text, None), hashes))


def fingerprints(text: pa.Array, count: int) -> pa.Array:
    """Hash each cell to a whole number below `count`. `2134` and `02134` get the same one."""

    def of_each(distinct: pa.Array) -> pa.Array:
        spelt = pc.coalesce(cells.as_number(distinct), distinct).to_pylist()
        return pa.array([int(digest(each), 16) % count for each in spelt], pa.int32())

    return cells.on_distinct(text, of_each)


def as_learnt(text: pa.Array, levels: tuple[str, ...]) -> pa.Array:
    """Give a code back the spelling that it lost as a number: `2134` is the level `02134`."""
    (known, _, masked_numbers), text = _lookups(levels), text.cast(pa.string())
    unknown = pc.and_(codes(text, levels).is_null(), text.is_valid())
    if not cells.count(unknown):
        return text
    number = cells.on_distinct(pc.if_else(unknown, text, None), cells.as_number)
    same_number = pc.index_in(number, cells.as_number(known), skip_nulls=True)
    return pc.coalesce(known.take(pc.coalesce(same_number, _find(number, masked_numbers))), text)


@lru_cache(maxsize=512)
def _lookups(levels: tuple[str, ...]) -> tuple[pa.Array, dict[str, int], dict[str, int]]:
    """Return the levels, and the masked ones' positions by the hashes of text and number."""
    texts, numbers = {}, {}
    for position, level in reversed(list(enumerate(levels))):
        if is_masked(level):
            text, _, number = level.removeprefix(_MASK).partition(_AND_NUMBER)
            texts[text], numbers[number] = position, position
    return pa.array(levels, pa.string()), texts, numbers


def _find(text: pa.Array, positions: dict[str, int]) -> pa.Array:
    def of_each(distinct: pa.Array) -> pa.Array:
        return pa.array([positions.get(digest(each)) for each in distinct.to_pylist()], pa.int32())

    return cells.on_distinct(text, of_each)
