"""Describe a group of rows by a few conditions on the table's own columns."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from personas.features.decoding import Decoder
from personas.features.text import TextEncoding
from personas.ingest.levels import FEWEST_SHARING, readable
from personas.segments.leaves import Bounds, Leaves

_MOST_CONDITIONS = 3
_TELLING_WORDS, _EXAMPLES, _EXAMPLE_LENGTH = 6, 2, 160
_WORTHWHILE_F1 = 0.02
_CUTS = 30
_MOST_LEVELS_NAMED, _MOST_LEVELS_LISTED = 4, 12
_ORDERED_LEVEL = re.compile(r"[a-z]\d*|\W*\d.*")


@dataclass(frozen=True)
class Between:
    position: int
    low: float
    high: float
    or_empty: bool = False

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (self.low <= values) & (values <= self.high) | (np.isnan(values) & self.or_empty)

    def text(self, decoder: Decoder) -> str:
        return self._range(decoder) + " or empty" * self.or_empty

    def _range(self, decoder: Decoder) -> str:
        title = decoder.title(self.position)
        if np.isinf(self.low) or np.isinf(self.high):
            sign, end = ("≤", self.high) if np.isinf(self.low) else ("≥", self.low)
            return f"{title} {sign} {decoder.text(self.position, end)}"
        low, high = (decoder.text(self.position, end) for end in (self.low, self.high))
        return (
            f"{title} = {low}"
            if low == high
            else f"{title} {'from ' * (self.low < 0)}{low} to {high}"
        )


@dataclass(frozen=True)
class Among:
    position: int
    values: tuple[float, ...]  # of many, the commonest first
    negated: bool = False

    def holds(self, values: np.ndarray) -> np.ndarray:
        is_empty = np.isnan(values) & np.isnan(self.values).any()
        return np.asarray((np.isin(values, self.values) | is_empty) != self.negated)

    def text(self, decoder: Decoder) -> str:
        named, others = np.split(self.values, [_MOST_LEVELS_LISTED])
        texts = dict.fromkeys(decoder.text(self.position, value) for value in np.sort(named))
        listed = " or ".join([*texts, *[f"one of {len(others)} rarer values"] * (len(others) > 0)])
        return f"{decoder.title(self.position)} {'is not' if self.negated else '='} {listed}"


Condition = Between | Among


@dataclass(frozen=True)
class Description:
    """Describe a persona by conditions on the columns.

    It holds where all the conditions of any one clause do. The rest is where none does.
    """

    clauses: tuple[tuple[Condition, ...], ...]
    is_rest: bool = False

    def holds(self, features: np.ndarray, decoder: Decoder) -> np.ndarray:
        held = np.ones((len(self.clauses), len(features)), bool)
        for inside, clause in zip(held, self.clauses, strict=True):
            for condition in clause:
                inside &= condition.holds(decoder.values(features, condition.position))
        return np.asarray(held.any(axis=0) != self.is_rest)

    def text(self, decoder: Decoder) -> str:
        if self.is_rest:
            return "all other rows"
        return "; or ".join(", ".join(each.text(decoder) for each in one) for one in self.clauses)


@dataclass(frozen=True)
class Topic:
    """Tell a group of texts by the words that mark it out, and on request by typical members."""

    column: str
    words: tuple[str, ...]
    examples: tuple[str, ...]

    @classmethod
    def of(
        cls, encoding: TextEncoding, texts: list[str], member: np.ndarray, quotes: bool
    ) -> "Topic":
        counts = encoding.counts(list(map(encoding.tokens, texts)))
        inside, outside = (
            (counts[rows].sum(axis=0).A1 + 0.5) / (rows.sum() + 1) for rows in (member, ~member)
        )
        is_word = np.array(
            [
                word[0].isalpha()
                and word not in ENGLISH_STOP_WORDS
                and (len(word) > 2 or not word.isascii())
                for word in encoding.words
            ],
            bool,
        )
        is_word &= counts.getnnz(axis=0) >= FEWEST_SHARING
        telling = np.where(
            is_word & (inside > outside), np.sqrt(inside) * np.log(inside / outside), 0
        )
        words = [
            at for at in np.argsort(-telling, kind="stable")[:_TELLING_WORDS] if telling[at] > 0
        ]
        typical = pd.Series(counts @ telling / (counts.getnnz(axis=1) + 10), texts)[member]
        examples = typical.groupby(level=0).first().nlargest(_EXAMPLES * quotes).index
        shown = (textwrap.shorten(each, _EXAMPLE_LENGTH, placeholder="…") for each in examples)
        return cls(encoding.column.name, tuple(encoding.words[at] for at in words), tuple(shown))

    def text(self, decoder: Decoder) -> str:
        return f"{self.column} with words such as {', '.join(self.words)}" if self.words else ""


def readable_columns(decoder: Decoder) -> list[int]:
    """Return the features that a rule can name. An array's elements mean nothing to a reader."""
    return [at for at, each in enumerate(decoder.encoding.features) if each.column.element is None]


def large_categories(decoder: Decoder) -> dict[int, int]:
    """Return the number of levels of each category that has many, and no order of its own."""
    levels = (each.levels for each in decoder.encoding.features)
    return {
        at: len(own)
        for at, own in enumerate(levels)
        if len(own) > 2 * _MOST_LEVELS_NAMED and not _is_ordered(own)
    }


def of_leaves(
    leaves: Leaves, features: np.ndarray, groups: list[np.ndarray], decoder: Decoder
) -> list[Description]:
    """Word each group of a tree's leaves. One of them may have no rule, and is then the rest."""

    def clause(bounds: Bounds) -> tuple[Condition, ...]:
        inside = {
            at: (low < leaves.features[:, at]) & (leaves.features[:, at] <= high)
            for at, (low, high) in bounds.items()
        }
        return tuple(_condition(at, rows, features, decoder) for at, rows in inside.items())

    rules = list(map(leaves.rule, groups))
    rest = Description(tuple(clause(each) for each in rules if each is not None), is_rest=True)
    return [rest if each is None else Description((clause(each),)) for each in rules]


def _condition(at: int, is_inside: np.ndarray, features: np.ndarray, decoder: Decoder) -> Condition:
    """Word the condition on one feature that holds for the rows that are marked inside."""
    feature, every = decoder.encoding.features[at], decoder.values(features, at)
    inside, outside = (np.unique(every[rows]) for rows in (is_inside, ~is_inside))
    filled = inside[~np.isnan(inside)]
    if len(filled) <= 1 or (feature.column.kind == "category" and not _is_ordered(feature.levels)):
        is_shorter = len(outside) < len(inside)
        named = pd.Series(every[is_inside != is_shorter]).value_counts(dropna=False)
        return Among(at, tuple(named.index), is_shorter)
    known = every[~np.isnan(every)]
    first, last = filled[[0, -1]].round(_digits(known, feature.column.kind)).tolist()
    if feature.column.kind != "category":
        first = first if known.min() < filled[0] else -np.inf
        last = last if filled[-1] < known.max() else np.inf
    if np.isinf(first) and np.isinf(last):
        return Among(at, (np.nan,), negated=True)
    return Between(at, first, last, or_empty=len(filled) < len(inside))


def _digits(values: np.ndarray, kind: str) -> int:
    """Return enough digits to tell a hundred parts of their usual range apart."""
    ends = np.quantile(values, np.linspace(0, 1, _CUTS), method="nearest")[[-3, 2]]
    return 2 - int(np.floor(np.log10(np.subtract(*ends) or 1))) if kind == "number" else 0


def best_clause(
    features: np.ndarray,
    member: np.ndarray,
    decoder: Decoder,
    positions: Iterable[int],
) -> tuple[Condition, ...]:
    """Describe a group that is no leaf of a tree, by adding conditions greedily for their F1."""
    columns = {at: decoder.values(features, at) for at in positions}
    chosen: list[Condition] = []
    inside, members = np.ones(len(member), bool), int(member.sum())
    score = 2 * members / (len(member) + members)
    while columns and len(chosen) < _MOST_CONDITIONS:
        options = [
            (2 * member[inside][held].sum() / (held.sum() + members or 1), condition)
            for at, values in columns.items()
            for condition in _candidates(at, values[inside], member[inside], members, decoder)
            for held in [condition.holds(values[inside])]
        ]
        best, condition = max(options, key=lambda option: option[0])
        if best < score + _WORTHWHILE_F1 + 0.5 / np.sqrt(members + 1):  # chance favours few rows
            break
        chosen.append(condition)
        inside, score = inside & condition.holds(columns.pop(condition.position)), best
    return tuple(chosen)


def _is_ordered(levels: tuple[str, ...]) -> bool:
    named = readable(levels)
    return all(map(_ORDERED_LEVEL.fullmatch, named)) and len(named) > 2 and len(levels) <= 2 * _CUTS


def _candidates(
    position: int, values: np.ndarray, member: np.ndarray, members: int, decoder: Decoder
) -> Iterator[Condition]:
    """List the conditions with the simplest first, which settles ties."""
    feature, filled = decoder.encoding.features[position], ~np.isnan(values)
    yield Among(position, (np.nan,))
    values, member = values[filled], member[filled]
    if len(values) == 0:
        return
    if feature.column.kind == "number" and len(flags := np.unique(values)) <= 2:
        yield from (Among(position, (flag,)) for flag in flags.tolist())
        return
    if feature.column.kind != "category":
        cuts = np.quantile(values, np.linspace(0, 1, _CUTS), method="nearest")
        # Rounded first, so that the figures are those of the text that is shown.
        digits = _digits(values, feature.column.kind)
        yield _best_range(
            position, np.r_[-np.inf, np.unique(cuts.round(digits)), np.inf], values, member, members
        )
        return

    levels, code, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if _is_ordered(feature.levels):
        yield _best_range(
            position, np.arange(len(feature.levels), dtype=float), values, member, members
        )
    surplus = np.bincount(code, member) - sizes * member.mean()
    order = levels[np.argsort(-surplus, kind="stable")]
    for count in range(1, min(_MOST_LEVELS_NAMED, len(levels)) + 1):
        yield Among(position, tuple(order[:count].tolist()))
        yield Among(position, tuple(order[-count:].tolist()), negated=True)


def _best_range(
    position: int, cuts: np.ndarray, values: np.ndarray, member: np.ndarray, members: int
) -> Between:
    def within(sample: np.ndarray) -> np.ndarray:
        ordered = np.sort(sample)
        counts = ordered.searchsorted(cuts, "right") - ordered.searchsorted(cuts, "left")[:, None]
        return np.asarray(counts.clip(0))

    scores = within(values[member]) / (within(values) + members + 1e-9)
    is_open = np.isinf(cuts)
    scores = scores * (1 + _WORTHWHILE_F1 * (is_open[:, None] ^ is_open))  # one end reads better
    scores[np.ix_(is_open, is_open)] = -1
    low, high = np.unravel_index(scores.argmax(), scores.shape)
    return Between(position, float(cuts[low]), float(cuts[high]))
