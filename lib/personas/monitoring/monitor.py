"""Name a batch's columns that moved or broke, and foresee the harm before its labels come.

Neighbours tell how hard the rows are, as long as their values are true. They cannot tell what a
broken column does. So that breakage is repeated on validation rows, whose labels are known.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import rankdata

from personas.features.encoding import Feature
from personas.features.inputs import InputRecord
from personas.features.ranges import MISSING
from personas.ingest import cells
from personas.ingest.levels import FEWEST_SHARING
from personas.monitoring import damage
from personas.tasks.examples import Examples

Losses = Callable[[np.ndarray, pd.DataFrame], np.ndarray]  # of the kept rows, with these inputs

_FEWEST_ROWS = 10
_NO_TOPIC = 0.5  # what a text without a known word is coded as


@dataclass(frozen=True)
class Breakage:
    """Name a damaged column and its place in the inputs, and mark the rows that have the damage."""

    title: str
    place: list[int] | str  # the positions of its features, or its slot among the raw columns
    rows: np.ndarray


@dataclass(frozen=True)
class Changes:
    moved: list[str]
    broken: list[Breakage]


@dataclass(frozen=True)
class Monitor:
    """Hold some validation rows, and how the train rows' columns are spread."""

    features: np.ndarray
    raw: pa.Table
    label: np.ndarray
    weight: np.ndarray
    usual: np.ndarray  # a sample of the train rows' features
    errors: np.ndarray | None = None  # each algorithm's, in a performance table

    @property
    def columns(self) -> pd.DataFrame:
        """Return the raw columns."""
        return self.raw.to_pandas().reindex(range(len(self.label)))

    def with_errors(self, validation: Examples) -> "Monitor":
        """Return a copy that holds validation rows with each algorithm's errors.

        A performance table has no label to try a damaged row against, so it needs these.
        """
        rows = validation[: len(self.label)]
        return replace(
            self, features=rows.features, label=rows.label, weight=rows.weight, errors=rows.errors
        )

    def without_rare_text(self) -> "Monitor":
        """Return a copy in which the text that few of the rows share is empty."""

        def shared(column: pa.ChunkedArray) -> pa.ChunkedArray:
            if not cells.is_text(column):
                return column
            values, counts = column.value_counts().flatten()
            common = values.filter(counts.to_numpy() >= FEWEST_SHARING)
            return pc.if_else(pc.is_in(column, common), column, None)

        raw = pa.table({name: shared(self.raw[name]) for name in self.raw.column_names})
        return replace(self, raw=raw)

    def changes(self, features: np.ndarray, raw: pd.DataFrame, inputs: InputRecord) -> Changes:
        if len(features) < _FEWEST_ROWS:
            return Changes([], [])
        known, batch = map(_empty_as_nan, (np.vstack([self.usual, self.features]), features))
        for coded, at in product((known, batch), inputs.encoding.blocks.categories):
            coded[:, at] = coded[:, at].clip(max=1)  # the rare levels count as one
        found, moved, empty = [], [], damage.foreseen_empty(known, batch)
        for title, place in _places(inputs.encoding.features).items():
            first = inputs.encoding.features[place[0]]
            rows = _damaged(first, known[:, place], batch[:, place], empty[place[0]])
            found.append(Breakage(title, place, rows))
            if first.column.kind != "date" and first.part != "text":
                moved += [title] * damage.has_moved(known[:, place[0]], batch[:, place[0]])
        kept = self.columns
        for column in (each for each in inputs.raw if each.kind == "number"):
            pair = kept[column.slot].to_numpy(float), raw[column.slot].to_numpy(float)
            found.append(Breakage(column.name, column.slot, damage.damaged_values(*pair, zero=0)))
            moved += [column.name] * damage.has_moved(*pair)
        broken = [each for each in found if each.rows.any()]
        titles = {each.title for each in broken}
        return Changes([title for title in dict.fromkeys(moved) if title not in titles], broken)

    def harm(
        self, features: np.ndarray, raw: pd.DataFrame, broken: list[Breakage], losses: Losses
    ) -> float:
        """Return the loss with the batch's damage, as a multiple of the loss without."""
        damaged, columns = self.features.copy(), self.columns
        sound = np.average(losses(self.features, columns), weights=self.weight)
        # Each kept row takes after one of the batch, so that columns break together as they did.
        like = np.random.default_rng(0).permutation(len(features))
        like = np.resize(like, len(damaged))
        for each in broken:
            if isinstance(each.place, str):
                given, own = (frame[[each.place]].to_numpy(float) for frame in (raw, columns))
                columns[each.place] = _damaged_like(own, given, each.rows, like)[:, 0]
            else:
                own, given = damaged[:, each.place], features[:, each.place]
                damaged[:, each.place] = _damaged_like(own, given, each.rows, like)
        return float(np.average(losses(damaged, columns), weights=self.weight) / (sound or 1))


def _places(features: tuple[Feature, ...]) -> dict[str, list[int]]:
    """Return the positions of each column's features.

    A date's first is its value, and a text's is its length.
    """
    places = defaultdict(list)
    for at, each in enumerate(features):
        places[each.column.name if each.part == "text" else each.column.title].append(at)
    return places


def _empty_as_nan(coded: np.ndarray) -> np.ndarray:
    return np.where(coded == MISSING, np.nan, coded)


def _damaged(
    first: Feature, known: np.ndarray, batch: np.ndarray, foreseen_empty: float
) -> np.ndarray:
    if first.part == "text":
        return damage.newly_common(_says_nothing(known), _says_nothing(batch))
    if first.column.kind == "date":
        return damage.damaged_dates(known[:, 0], batch[:, 0])
    zero = np.nan if first.column.kind == "category" else first.low / (first.low - first.high)
    return damage.damaged_values(known[:, 0], batch[:, 0], zero, foreseen_empty)


def _says_nothing(text: np.ndarray) -> np.ndarray:
    """Tell whether each is empty, or has no word that the model knows."""
    has_no_topic = (text[:, 1:2] == _NO_TOPIC).any(axis=1)
    return np.asarray((text[:, 0] == 0) | has_no_topic)


def _damaged_like(
    own: np.ndarray, batch: np.ndarray, is_damaged: np.ndarray, like: np.ndarray
) -> np.ndarray:
    """Damage these rows as the batch is damaged.

    A wholly changed column keeps its order, as it would in another unit.
    """
    if is_damaged.all():
        ranks = rankdata(np.nan_to_num(own[:, 0]), "ordinal") - 0.5
        like = batch[:, 0].argsort()[(ranks / len(own) * len(batch)).astype(int)]
    return np.where(is_damaged[like, None], batch[like], own)
