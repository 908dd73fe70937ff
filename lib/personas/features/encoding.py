"""Choose the columns worth learning from, and code them as one matrix of finite numbers.

As in Tyrrell et al. (2020), text becomes integer codes and everything is scaled to [0, 1].
An empty cell is -1, and `ranges` says what becomes of values beyond the learnt range.
"""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from personas.features import ranges, words
from personas.features.blocks import Blocks
from personas.features.ranges import MISSING
from personas.features.sentences import SentenceEncoder
from personas.features.text import TextEncoding
from personas.ingest import levels
from personas.ingest.schema import Column, plain

_FINGERPRINTS, _FINGERPRINT_STEP = 2**18, 2.0**-23  # the least step from 1 in single precision
_LONG_TAIL_LEVELS, _LONG_TAIL_SHARE = 50, 0.01  # of levels that only one row has
_ID_NAME = re.compile(r"(^|[\W_])(id|key|uuid|index)$|^unnamed|^__index_level")
_TIME_NAME = re.compile(
    r"(^|[\W_])(year|yr|quarter|month|week|day|date|hour|time|period|age)s?($|[\W_])"
)
_YEARS = 1_500, 2_200

Part = Literal["value", "month", "weekday", "hour", "text"]


class Feature(BaseModel, frozen=True):
    """Describe one column of the matrix: a number, a code, a date, or part of a date or text."""

    column: Column
    part: Part = "value"
    low: float = 0
    high: float = 1
    levels: tuple[str, ...] = ()
    has_long_tail: bool = False
    reach: float = 0  # in ranges beyond its own, up to which a value is real and no sentinel
    direction: int = 0  # 1 or -1, if the estimate must rise or fall with it

    @property
    def identities(self) -> int:
        """Count the whole numbers that the function `identities` can give for this category."""
        return len(self.levels) + 2 + _FINGERPRINTS * self.has_long_tail

    def encode(self, cells: pa.ChunkedArray) -> np.ndarray:
        is_category = self.column.kind == "category"
        values = self._codes(plain(cells)) if is_category else _part(cells.to_numpy(), self.part)
        with np.errstate(over="ignore"):
            coded = ranges.compressed((values - self.low) / (self.high - self.low), self.reach)
        return np.where(np.isnan(values), MISSING, coded)

    def _codes(self, text: pa.Array) -> np.ndarray:
        """Return each cell's code. Rare and unseen levels share the code after the last.

        In a long tail, one earlier row of a level says much about the next. So there each lies a
        little beyond that code, by a hash that CatBoost can match.
        """
        codes = levels.codes(text, self.levels).to_numpy(zero_copy_only=False).astype(float)
        is_rare = np.isnan(codes) & text.is_valid().to_numpy(zero_copy_only=False)
        codes[is_rare] = len(self.levels)
        if self.has_long_tail and is_rare.any():
            steps = levels.fingerprints(text.filter(is_rare), _FINGERPRINTS).to_numpy()
            codes[is_rare] += self.high * _FINGERPRINT_STEP * steps
        return codes


class Encoding(BaseModel, frozen=True):
    features: tuple[Feature, ...]
    left_out: dict[str, str]
    texts: tuple[TextEncoding, ...] = ()
    fewest_sharing: int = 1  # rows, of those behind any level or word that is in readable form

    @classmethod
    def fit(
        cls,
        parsed: pa.Table,
        columns: list[Column],
        total_rows: int,
        max_empty_share: float = 1,
        encoder: SentenceEncoder | None = None,
        results: np.ndarray | None = None,
    ) -> "Encoding":
        """Learn from a sample of a table of `total_rows`, as `Schema.parse` returned it.

        A performance table also gives those rows' `results`, by algorithm.
        """
        features: list[Feature] = []
        left_out, texts = {}, []
        for column in columns:
            filled = parsed[column.slot].drop_null().to_pandas()
            empty_share = 1 - len(filled) / len(parsed)
            if reason := _reason_to_leave_out(column, filled, empty_share, total_rows):
                left_out[column.title] = reason
            elif empty_share > max_empty_share:
                left_out[column.title] = f"over {max_empty_share:.0%} empty"
            elif column.is_text:
                text = TextEncoding.fit(column, filled.tolist(), encoder)
                if results is not None:
                    text = text.with_scores(parsed[column.slot].fill_null("").to_pylist(), results)
                texts.append(text)
                features += (Feature(column=each, part="text") for each in text.parts)
            else:
                features += _features_of(column, filled)
        return cls(
            features=tuple(features),
            left_out=left_out,
            texts=tuple(texts),
            fewest_sharing=levels.FEWEST_SHARING,
        )

    def masked(self, rows: np.ndarray | None = None) -> "Encoding":
        """Return the encoding with only those levels readable that enough of these rows share."""
        features = list(self.features)
        for at, count in self.blocks.categories.items():
            coded = np.empty(0) if rows is None else rows[rows[:, at] != MISSING, at]
            counts = np.bincount(np.rint(coded * count).astype(int), minlength=count)[:count]
            kept = _masked_if_rare(features[at].levels, counts)
            features[at] = features[at].model_copy(update={"levels": kept})
        return Encoding(
            features=tuple(features),
            left_out=self.left_out,
            texts=tuple(text.masked() for text in self.texts),
            fewest_sharing=levels.FEWEST_SHARING,
        )

    @property
    def columns(self) -> list[Column]:
        plain = (feature.column for feature in self.features if feature.part != "text")
        return [*dict.fromkeys(plain), *(text.column for text in self.texts)]

    @property
    def without_texts(self) -> "Encoding":
        features = tuple(feature for feature in self.features if feature.part != "text")
        return Encoding(features=features, left_out=self.left_out)

    @property
    def blocks(self) -> Blocks:
        def of(kind: str) -> tuple[int, ...]:
            return tuple(at for at, each in enumerate(self.features) if each.column.kind == kind)

        levels = {at: len(self.features[at].levels) for at in of("category")}
        directions = {at: each.direction for at, each in enumerate(self.features) if each.direction}
        ends = {at: (self.features[at].low, self.features[at].high) for at in of("number")}
        return Blocks(of("number"), of("date"), levels, directions, ends)

    @property
    def text_lengths(self) -> tuple[int, ...]:
        """Return the positions of the features that are 0 where a text is empty."""
        return tuple(
            at
            for at, each in enumerate(self.features)
            if each.part == "text" and each.column.element == 0
        )

    def transform(self, parsed: pa.Table) -> np.ndarray:
        worded: dict[str, np.ndarray] = {}
        for text in self.texts:
            block = text.encode(parsed[text.column.slot].fill_null("").to_pylist())
            worded |= zip((part.slot for part in text.parts), block.T, strict=True)
        encoded = [
            worded[each.column.slot]
            if each.part == "text"
            else each.encode(parsed[each.column.slot])
            for each in self.features
        ]
        return np.ascontiguousarray(
            np.array(encoded, np.float32).reshape(len(encoded), len(parsed)).T
        )


def level_codes(coded: np.ndarray, count: int) -> np.ndarray:
    """Turn a category of `count` levels back into whole numbers, with 0 for an empty cell."""
    return np.rint(coded * count).clip(-1, count).astype(int) + 1


def identities(coded: np.ndarray, count: int) -> np.ndarray:
    """Return `level_codes`, in which the rare levels of a long tail are told apart."""
    beyond = np.rint((coded - 1) / _FINGERPRINT_STEP).clip(0).astype(int)
    return np.asarray(level_codes(coded, count) + beyond)


def _reason_to_leave_out(
    column: Column, filled: pd.Series, empty_share: float, total_rows: int
) -> str | None:
    distinct = filled.nunique()
    if distinct == 0:
        return "empty"
    if distinct == 1 and empty_share < 0.01:
        return "constant"
    if column.declared:
        return None
    if column.kind == "category":
        if is_free_text(filled):
            return "free text: --text would use it"
        if distinct > 0.9 * len(filled):
            return "id-like: nearly every value is different"
    elif column.kind == "number" and distinct == len(filled) and (filled % 1 == 0).all():
        counts_rows = empty_share == 0 and filled.max() - filled.min() < 1.1 * total_rows
        are_years = filled.between(*_YEARS).all()
        is_time = are_years or _TIME_NAME.search(column.name.lower())
        if (counts_rows and not is_time) or _ID_NAME.search(column.name.lower()):
            return "id-like: a different whole number in every row"
    return None


def is_free_text(filled: pd.Series) -> bool:
    return bool(filled.nunique() > 0.2 * len(filled) and words.word_counts(filled).mean() >= 5)


def _features_of(column: Column, filled: pd.Series) -> list[Feature]:
    if column.kind == "category":
        counts = filled.value_counts()
        repeated = counts[counts > 1].sort_index()
        kept = _masked_if_rare(repeated.index.tolist(), repeated.to_numpy())
        is_long = len(counts) - len(kept) >= max(_LONG_TAIL_LEVELS, _LONG_TAIL_SHARE * len(filled))
        return [Feature(column=column, high=max(len(kept), 1), levels=kept, has_long_tail=is_long)]

    finite = filled.to_numpy()[np.isfinite(filled.to_numpy())]
    values = ranges.without_sentinels(finite)
    reach = ranges.SENTINEL_GAP if len(values) == len(finite) else ranges.LONE_SENTINEL_GAP
    parts: list[Part] = ["value"]
    if column.kind == "date":
        span = np.ptp(values)
        days = values.astype("datetime64[D]")
        on_the_first = (days == days.astype("datetime64[M]")).all()
        # A calendar part says something new only once its cycle has repeated.
        cycles: dict[Part, bool] = {
            "month": span > 365,
            "weekday": span > 7 and not on_the_first,
            "hour": span > 1 and bool((values % 1).any()),
        }
        parts += [part for part, repeats in cycles.items() if repeats]
    ends = {part: ranges.learnt_range(_part(values, part)) for part in parts}
    return [
        Feature(column=column, part=part, low=low, high=high, reach=reach * (part == "value"))
        for part, (low, high) in ends.items()
    ]


def _masked_if_rare(texts: Sequence[str], counts: np.ndarray) -> tuple[str, ...]:
    return tuple(
        text if count >= levels.FEWEST_SHARING else mask
        for text, mask, count in zip(texts, levels.masked(texts), counts, strict=True)
    )


def _part(values: np.ndarray, part: Part) -> np.ndarray:
    if part == "month":
        months = np.nan_to_num(values).astype("datetime64[D]").astype("datetime64[M]")
        return np.where(np.isnan(values), np.nan, months.astype(int) % 12 + 1)
    if part == "weekday":
        return (np.floor(values) + 3) % 7  # 1970 began on a Thursday
    return values % 1 * 24 if part == "hour" else values
