"""Stand between the pool's members and time.

The members learn from rows with the level taken out, with recent rows favoured, and without the
parts of the date that would mislead them. The level is then put back into their predictions.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from personas.features.ranges import compressed, rounded_up, times_in
from personas.pool.in_time.level import Level
from personas.pool.labelled import PoolRows

_FARTHEST_TIME = 1.5  # beyond which rows weigh alike, or a few late ones would be all that counts


@dataclass(frozen=True)
class Outlook:
    """Hold how the members treat time. With the defaults, it changes nothing."""

    position: int | None = None  # of the time among the features
    latest: float = 1  # members see no later time than this, so they carry no trend on
    hidden: tuple[int, ...] = ()  # the features that members do not see
    half_life: float | None = None  # of a row's weight, as a share of the train rows' range of time
    level: Level | None = None
    updated_level: Level | None = None  # the same, as late labels have extended it

    @property
    def has_moving_level(self) -> bool:
        return bool(self.level and self.level.observed.any())

    def times(self, features: np.ndarray) -> np.ndarray:
        """Return each row's time. A row without one counts as coming next."""
        assert self.position is not None
        level = self.updated_level or self.level
        unknown = np.nextafter(level.ends[-1], np.inf) if level else min(self.latest, 1)
        return np.nan_to_num(times_in(features, self.position), nan=unknown)

    def seen(self, features: np.ndarray) -> np.ndarray:
        """Return the features as the members get them."""
        if self.position is None:
            return features
        seen = features.copy()
        seen[:, self.position] = compressed(self.times(features).clip(max=self.latest), np.inf)
        seen[:, list(self.hidden)] = 0
        return seen

    def taught(self, rows: PoolRows) -> PoolRows:
        """Return the rows as the members learn from them."""
        if self.position is None:
            return rows
        time, rows = self.times(rows.features), replace(rows, features=self.seen(rows.features))
        if self.half_life:
            rows = rows.weighed_by(np.exp2((time.clip(0, _FARTHEST_TIME) - 1) / self.half_life))
        if self.level is None or not self.has_moving_level:
            return rows
        return self.level.link.removed(rows, self.level.during(time))

    def restored(self, predicted: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Put the level that is forecast for each row into a member's predictions."""
        if not (level := self.updated_level or self.level):
            return predicted
        return level.link.applied(predicted, level.forecast(self.times(features)))

    def until(self, time: float) -> Self:
        """Return the outlook with the level as it was known at that time."""
        return replace(self, level=self.level and self.level.until(time))

    def learning_from(self, rows: PoolRows) -> Self:
        """Return the outlook of a model whose latest rows are among these."""
        if self.position is None:
            return self
        return replace(self, latest=float(rounded_up(self.times(rows.features).max())))
