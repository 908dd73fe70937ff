"""Describe a group of rows by up to three conditions, chosen greedily for their F1 score."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from personas.features.decoding import Decoder

_MOST_CONDITIONS = 3
_WORTHWHILE_F1 = 0.02
_CUTS = 30
_MOST_LEVELS_NAMED = 4
_ORDERED_LEVEL = re.compile(r"[a-z]\d*|\W*\d.*")


@dataclass(frozen=True)
class Between:
    position: int
    low: float
    high: float

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (self.low <= values) & (values <= self.high)

    def text(self, decoder: Decoder) -> str:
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
    values: tuple[float, ...]
    negated: bool = False

    def holds(self, values: np.ndarray) -> np.ndarray:
        is_empty = np.isnan(values) & np.isnan(self.values).any()
        return np.asarray((np.isin(values, self.values) | is_empty) != self.negated)

    def text(self, decoder: Decoder) -> str:
        listed = " or ".join(decoder.text(self.position, value) for value in np.sort(self.values))
        return f"{decoder.title(self.position)} {'is not' if self.negated else '='} {listed}"


Condition = Between | Among


@dataclass(frozen=True)
class Description:
    conditions: tuple[Condition, ...]
    decoder: Decoder

    def holds(self, features: np.ndarray) -> np.ndarray:
        held = (c.holds(self.decoder.values(features, c.position)) for c in self.conditions)
        return np.asarray(np.logical_and.reduce([np.ones(len(features), bool), *held]))

    def __str__(self) -> str:
        return ", ".join(condition.text(self.decoder) for condition in self.conditions)


def describe(features: np.ndarray, member: np.ndarray, decoder: Decoder) -> Description:
    columns = {at: decoder.values(features, at) for at in range(features.shape[1])}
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
    return Description(tuple(chosen), decoder)


def _candidates(
    position: int, values: np.ndarray, member: np.ndarray, members: int, decoder: Decoder
) -> Iterator[Condition]:
    """Simplest first, which settles ties."""
    feature, filled = decoder.encoding.features[position], ~np.isnan(values)
    yield Among(position, (np.nan,))
    values, member = values[filled], member[filled]
    if len(values) == 0:
        return
    if feature.column.kind == "number" and len(flags := np.unique(values)) <= 2:
        yield from (Among(position, (flag,)) for flag in flags)
        return
    if feature.column.kind != "category":
        cuts = np.quantile(values, np.linspace(0, 1, _CUTS), method="nearest")
        # Rounded first, so that the figures are those of the text that is shown.
        is_date = feature.column.kind == "date"
        digits = 0 if is_date else 2 - int(np.floor(np.log10(np.subtract(*cuts[[-3, 2]]) or 1)))
        yield _best_range(
            position, np.r_[-np.inf, np.unique(cuts.round(digits)), np.inf], values, member, members
        )
        return

    levels, code, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if all(map(_ORDERED_LEVEL.fullmatch, feature.levels)) and 2 < len(feature.levels) <= 2 * _CUTS:
        yield _best_range(
            position, np.arange(len(feature.levels), dtype=float), values, member, members
        )
    surplus = np.bincount(code, member) - sizes * member.mean()
    order = levels[np.argsort(-surplus, kind="stable")]
    for count in range(1, min(_MOST_LEVELS_NAMED, len(levels)) + 1):
        yield Among(position, tuple(order[:count]))
        yield Among(position, tuple(order[-count:]), negated=True)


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
