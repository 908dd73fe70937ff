"""Hold labelled rows that came after training, as one model encodes them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from personas.features.rows import Rows

_FEWEST_PERIODS = 4
RECENT_ROWS, _TIME_BLOCKS = 100, 7
_RECENT_DOUBT = 1.28  # standard errors: chance exceeds them one time in ten


@dataclass(frozen=True)
class LateRows(Rows):
    keys: np.ndarray  # a hash of each row's identity
    arrived: np.ndarray  # the number of the update that first brought it
    time: np.ndarray | None = None
    group: np.ndarray | None = None  # a hash

    @cached_property
    def block(self) -> np.ndarray:
        """Return a key for rows that give each other's labels away: a group, or equal rows."""
        equal = pd.util.hash_pandas_object(pd.DataFrame(self.features), index=False).to_numpy()
        return np.asarray(equal if self.group is None else self.group.view(np.uint64))

    @cached_property
    def period(self) -> np.ndarray:
        """Number the rows' periods from 0.

        Each update is one, and while those are few, time divides them.
        """
        _, period = np.unique(self.arrived, return_inverse=True)
        if self.time is None or period.max(initial=0) + 1 >= _FEWEST_PERIODS:
            return period
        share = pd.Series(self.time).groupby(period).rank("min", na_option="top", pct=True)
        part = np.ceil(share.to_numpy() * _FEWEST_PERIODS)
        return np.unique(period * _FEWEST_PERIODS + part, return_inverse=True)[1]

    def newest(self, rows: int) -> np.ndarray:
        """Return a mask of the fewest latest periods that hold so many rows."""
        newer = np.cumsum(np.bincount(self.period)[::-1])[::-1] - np.bincount(self.period)
        return np.asarray(newer[self.period] < rows)

    def recent_loss(self, losses: np.ndarray) -> float:
        """Return the mean of the newest rows' `losses`, less what chance may have added to it."""
        newest = self.newest(RECENT_ROWS)
        losses, share = losses[newest], self.weight[newest] / self.weight[newest].sum()
        if len(losses) < 2:
            return 0
        swings = share * (losses - losses @ share)
        error = np.linalg.norm(swings)
        if self.time is not None:  # rows that are close in time have correlated errors
            in_time = swings[np.argsort(self.time[newest], kind="stable")]
            blocks = np.array_split(in_time, _TIME_BLOCKS)
            error = max(error, np.linalg.norm([block.sum() for block in blocks]))
        return max(float(losses @ share - _RECENT_DOUBT * error), 0)
