"""Tell how far rows lie after the last label, and how much less certain that makes them."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from personas.features.ranges import rounded_up, times_in


class Horizon(BaseModel, frozen=True):
    """Hold the time of the last label, and how the doubt about the level grows beyond it."""

    position: int  # of the time among the features
    last: float
    # The variance of a forecast of the level, for each unit of the distance and of its square.
    growth: tuple[float, float] = (0, 0)
    is_relative: bool = False  # the level is a factor

    def ahead(self, features: np.ndarray) -> np.ndarray:
        """Return how far each row lies after the last label, which is 0 for one that does not."""
        return np.fmax(times_in(features, self.position) - self.last, 0)

    def deviation(self, features: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        """Return the standard deviation that this distance adds to each label."""
        ahead = self.ahead(features)
        deviation = np.sqrt(self.growth[0] * ahead + self.growth[1] * ahead**2)
        return np.asarray(deviation * np.abs(estimate) if self.is_relative else deviation)

    def having_seen(self, features: np.ndarray) -> Self:
        """Move on to the latest of these labelled rows."""
        last = np.fmax.reduce(times_in(features, self.position), initial=self.last)
        return self.model_copy(update={"last": float(last)})

    def rounded(self) -> Self:
        """Return a copy that does not hold one row's very time."""
        return self.model_copy(update={"last": float(rounded_up(self.last))})
