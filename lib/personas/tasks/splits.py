"""Deal rows into pool, train, validation and test, and into folds, by the hash of their unit.

A unit is the rows that stay together: a group, or else rows with equal features. A block is rows
whose errors may be correlated, and which intervals therefore count as one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from personas.config import SplitSettings
from personas.engine import uniform
from personas.errors import InputError
from personas.tasks.examples import FOLDS
from personas.tasks.significance import can_tell

SPLITS = ("pool", "train", "validation", "test")
FITTED, HELD = SPLITS[:2], SPLITS[2:]
HASH_BLOCKS = 1_000  # the periods of train rows are numbered from here

_TRAIN_PERIODS, _PERIODS_A_SPAN = 40, 4
_TIME_BLOCKS = 20
_PERIOD_STRIDE = 50  # between the blocks of one period that has several


@dataclass(frozen=True)
class Calendar:
    """Hold the times that part the splits, and those at which their periods start."""

    validation_from: float
    test_from: float
    train_starts: np.ndarray
    held_starts: np.ndarray  # of the periods from 1 on
    divided_from: float  # where periods are too few to show the noise, each is many blocks
    divided_until: float

    @classmethod
    def of(cls, times: np.ndarray, settings: SplitSettings, pool_share: float) -> Self:
        """Place the cuts, given a sorted sample of the rows' times."""
        test_from = _cut(times, round(len(times) * (1 - pool_share) * settings.test_share))
        earlier = times[times < test_from]
        rows = round(len(times) * (1 - pool_share) * settings.validation_share)
        validation_from = _cut(earlier, rows)
        validation, test = earlier[earlier >= validation_from], times[times >= test_from]
        starts = [_starts(each, _TIME_BLOCKS) for each in (validation, test)]
        test_sizes = np.bincount(starts[1].searchsorted(test, "right"))
        return cls(
            validation_from,
            test_from,
            train_starts=_starts(times[times < validation_from], _TRAIN_PERIODS),
            held_starts=np.concatenate(starts),
            divided_from=validation_from if len(starts[0]) == 1 else test_from,
            divided_until=test_from if can_tell(test_sizes) else np.inf,
        )

    @property
    def few_test_periods(self) -> int:
        """Count the test rows' periods if they are too few to be the blocks, or else return 0."""
        return int((self.held_starts >= self.test_from).sum()) * (self.divided_until == np.inf)

    def blocks(self, time: np.ndarray, by_hash: np.ndarray) -> np.ndarray:
        """Return the block of each row, given the one that it would have without --time."""
        is_divided = (time >= self.divided_from) & (time < self.divided_until)
        part = by_hash // _PERIOD_STRIDE * _PERIOD_STRIDE
        early, late = by_hash, self.held_starts.searchsorted(time, "right") + part * is_divided
        if len(self.train_starts) >= FOLDS:
            step = min(_TRAIN_PERIODS / len(self.train_starts), _PERIODS_A_SPAN)
            early = HASH_BLOCKS + np.ceil(self.train_starts[1:].searchsorted(time, "right") * step)
        return np.where(time < self.validation_from, early, late)


@dataclass(frozen=True)
class Deal:
    settings: SplitSettings
    pool_below: float  # a unit is in the pool if its draw with the salt `pool` is lower
    calendar: Calendar | None = None  # with --time

    def of(self, batch: pa.Table) -> dict[str, np.ndarray]:
        """Return the `split` and `block` of rows that have a `unit`, and perhaps a `time`."""
        unit = batch["unit"].to_numpy()
        block, shares = unit % HASH_BLOCKS, self.settings
        in_pool = uniform(unit, salt="pool") < self.pool_below
        if self.calendar is None:
            held = uniform(unit, salt="held out")
            is_test = held < shares.test_share
            is_held = held < shares.test_share + shares.validation_share
        else:
            time = batch["time"].to_numpy()
            is_test = time >= self.calendar.test_from
            is_held = time >= self.calendar.validation_from
            in_pool, block = in_pool & ~is_held, self.calendar.blocks(time, block)
        split = np.select([in_pool, is_test, is_held], ["pool", "test", "validation"], "train")
        return {"split": split, "block": block.astype(np.int32)}


def period_start(block: int, starts: Sequence[str]) -> str:
    """Return the start of a validation or test block's period, given those of them all."""
    return starts[block % _PERIOD_STRIDE - 1]


def fold_of(unit: np.ndarray, block: np.ndarray, folds: int) -> np.ndarray:
    """Return each row's fold. A unit stays in one, and with --time, folds take turns at spans.

    A span is about as long as validation. Longer ones would leave a fold without whole seasons.
    """
    period = block.astype(np.int64) - HASH_BLOCKS
    return np.where(period >= 0, period // _PERIODS_A_SPAN, unit) % folds


def base_model_fold(unit: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Return each row's fold among the `FOLDS` of the base model, which are not the pool's."""
    at_random = (uniform(unit, salt="fold") * FOLDS).astype(np.int64)
    return np.where(block >= HASH_BLOCKS, fold_of(unit, block, FOLDS), at_random)


def _starts(times: np.ndarray, periods: int) -> np.ndarray:
    return np.unique(np.quantile(times, np.arange(periods) / periods, method="lower"))


def _cut(times: np.ndarray, later_rows: int) -> float:
    """Return the time from which closest to `later_rows` rows follow.

    Equal times are never parted.
    """
    values, first = np.unique(times, return_index=True)
    if len(values) < 2:
        raise InputError(
            "the --time column has too few different values to part train, validation and test; "
            "choose a finer one"
        )
    return float(values[1:][np.abs(len(times) - first[1:] - later_rows).argmin()])
