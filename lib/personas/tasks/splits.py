"""Deal rows into pool, train, validation and test, and into folds, by the hash of their unit.

A unit is the rows that stay together: a group, or else rows with equal features. A block is rows
whose errors may be correlated, and which intervals therefore count as one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from personas.config import SplitSettings
from personas.engine import uniform
from personas.errors import InputError
from personas.tasks.examples import FOLDS

SPLITS = ("pool", "train", "validation", "test")
FITTED, HELD = SPLITS[:2], SPLITS[2:]
HASH_BLOCKS = 1_000  # the periods of train rows are numbered from here

_TRAIN_PERIODS, _PERIODS_A_SPAN = 40, 4
_TIME_BLOCKS = 20


@dataclass(frozen=True)
class Calendar:
    """Hold the times that part the splits, and those at which their periods start."""

    validation_from: float
    test_from: float
    train_starts: np.ndarray
    held_starts: np.ndarray  # of the blocks from 1 on

    @classmethod
    def of(cls, times: np.ndarray, settings: SplitSettings, pool_share: float) -> Self:
        """Place the cuts, given a sorted sample of the rows' times."""
        test_from = _cut(times, round(len(times) * (1 - pool_share) * settings.test_share))
        earlier = times[times < test_from]
        rows = round(len(times) * (1 - pool_share) * settings.validation_share)
        validation_from = _cut(earlier, rows)
        periods = (earlier[earlier >= validation_from], times[times >= test_from])
        starts = [_starts(period, _TIME_BLOCKS) for period in periods]
        # One period alone has no spread, so then rows count as they would without --time.
        held_starts = np.concatenate(starts) if min(map(len, starts)) > 1 else np.empty(0)
        train_starts = _starts(times[times < validation_from], _TRAIN_PERIODS)
        return cls(validation_from, test_from, train_starts, held_starts)

    def blocks(self, time: np.ndarray, by_hash: np.ndarray) -> np.ndarray:
        early = late = by_hash
        if len(self.held_starts):
            late = self.held_starts.searchsorted(time, "right")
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
