"""Learn from late labels by remembering their rows. Nothing is refitted."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from personas.config import Settings
from personas.selection import intervals
from personas.selection.neighbourhoods import IndexedRows, OfNumbers
from personas.selection.predictor import Predictor, estimates
from personas.selection.selector import Selector
from personas.selection.significance import is_real
from personas.tasks.examples import Examples
from personas.tasks.task import Classification

_FEWEST_ROWS = 30  # to calibrate on
_JUDGED_ROWS = 20_000


@dataclass(frozen=True)
class Late:
    """Rows whose labels have come."""

    rows: Examples
    raw: pd.DataFrame
    keys: np.ndarray

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        features: np.ndarray,
        raw: pd.DataFrame,
        label: np.ndarray,
        weight: np.ndarray,
        keys: np.ndarray,
    ) -> "Late":
        twins = pd.util.hash_pandas_object(pd.DataFrame(features), index=False).to_numpy()
        parts = {"fold": twins * 0, "block": twins, "weight": weight}
        task, answers = predictor.selector.space.task, predictor.predictions(features, raw)
        return cls(task.examples(features, answers, label, **parts), raw, keys)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Late":
        return Late(self.rows[chosen], self.raw.iloc[chosen], self.keys[chosen])

    def losses(self, predictor: Predictor) -> np.ndarray:
        return predictor.losses(self.rows.features, self.raw, self.rows.label)


@dataclass(frozen=True)
class Update:
    predictor: Predictor
    is_worse: bool = False
    trial: str = ""  # its figures, in words


def updated(old: Predictor, late: Late, may_be_new: np.ndarray, settings: Settings) -> Update:
    """A quarter of the unseen rows judge a trial, which remembers only the others."""
    is_unseen, most = may_be_new & (places_of(old.selector, late.keys) < 0), settings.index.max_rows
    is_unseen &= is_unseen.cumsum() <= _JUDGED_ROWS
    calibrated = recalibrate(old, late[is_unseen])
    new = replace(old, selector=remember(calibrated, late.rows, late.keys, most))
    judges = is_unseen & (late.rows.block % 4 == 0)
    if not (len(held := late[judges]) and len(others := late[~judges])):
        return Update(new)
    tried = replace(old, selector=remember(old.selector, others.rows, others.keys, most))
    before, after = held.losses(old), held.losses(tried)
    harm = after - before * (1 + settings.publish.tolerance)
    return Update(
        new,
        is_real(harm, held.rows, settings.select.confidence),
        f" On {len(held):,} of them, remembering the others took the loss from "
        f"{held.rows.mean(before):.5g} to {held.rows.mean(after):.5g}.",
    )


def places_of(selector: Selector, keys: np.ndarray) -> np.ndarray:
    """Each row's position in the index, or -1."""
    return np.asarray(pd.Index(selector.indexed.keys).get_indexer(keys))


def is_known(selector: Selector, rows: Examples, keys: np.ndarray) -> np.ndarray:
    """Whether the index has the row already, with this label."""
    places = places_of(selector, keys)
    return np.asarray((places >= 0) & (np.asarray(selector.indexed.labels)[places] == rows.label))


def remember(selector: Selector, rows: Examples, keys: np.ndarray, most: int) -> Selector:
    """A row replaces its earlier self. In a full index, new ones take the places of the oldest."""
    space, old, places = selector.space, selector.indexed, places_of(selector, keys)
    size, is_new = len(old.errors), places < 0
    ages = np.zeros(size, np.int32) if old.added is None else old.added
    oldest = np.argsort(ages, kind="stable")
    free = np.r_[size : min(size + is_new.sum(), most), oldest[~np.isin(oldest, places)]]
    places[np.flatnonzero(is_new)[: len(free)]] = free[: is_new.sum()]
    rows, keys, places = rows[places >= 0], keys[places >= 0], places[places >= 0]

    def written(stored: np.ndarray, values: np.ndarray | int) -> np.ndarray:
        grown = np.resize(stored, (max(size, places.max() + 1), *stored.shape[1:]))
        grown[places] = values
        return grown

    placed = space.place(rows.features, rows.predictions)
    indexed = IndexedRows(
        written(old.errors, rows.errors),
        written(old.leftover, space.leftover(rows, placed.expected)),
        None if old.weight is None else written(old.weight, rows.weight),
        written(np.asarray(old.keys), keys),
        written(np.asarray(old.labels), rows.label),
        written(ages, ages.max() + 1),
    )
    return replace(
        selector, index=selector.index.with_rows(places, placed.embedding), indexed=indexed
    )


def recalibrate(predictor: Predictor, unseen: Late) -> Selector:
    """The model meets rows that it has not seen as its successor will meet the next."""
    selector, rows = predictor.selector, unseen.rows
    task, policy = selector.space.task, selector.policy
    if len(rows) < _FEWEST_ROWS:
        return selector
    if isinstance(task, Classification):
        estimate = estimates(predictor.serve(rows.features, unseen.raw))
        least = task.least_probability(estimate, rows, policy.coverage)
        return replace(selector, decision=replace(selector.decision, least_probability=least))
    if not selector.space.inputs.sees_predictions:
        return selector
    chunks = cast(list[OfNumbers], list(selector.look_up(rows.features, rows.predictions)))
    reach, scale = intervals.reaches(chunks, policy), selector.space.baseline.scale
    found = intervals.calibrated(reach, rows, rows.weight > 0, policy.coverage, scale, task)
    return replace(selector, policy=policy.model_copy(update=found))
