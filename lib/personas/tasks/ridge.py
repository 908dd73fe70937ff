"""Fit weighted ridge regression, with the penalty that does best on rows left out."""

from dataclasses import dataclass

import numpy as np

PENALTIES = np.logspace(-2, 4.5, 14)  # in rows' worth of all the inputs' variance


@dataclass(frozen=True)
class RidgePath:
    """Hold one target's fits at all of the `PENALTIES`, which several targets can then share."""

    slopes: np.ndarray  # (inputs, penalties)
    misses: np.ndarray  # (rows, penalties), each by the fit without that row
    weight: np.ndarray

    @classmethod
    def of(
        cls, inputs: np.ndarray, target: np.ndarray, weight: np.ndarray, variance: float
    ) -> "RidgePath":
        """Fit a ridge regression for each penalty, and find its leave-one-out errors.

        There is no intercept. `variance` is that of all the inputs together.
        """
        root = np.sqrt(weight)
        scaled = inputs * root[:, None]
        if len(inputs) < inputs.shape[1]:
            sizes, rows = np.linalg.eigh(scaled @ scaled.T)
            axes = scaled.T @ (rows / np.sqrt(sizes.clip(1e-9)))
        else:
            sizes, axes = np.linalg.eigh(scaled.T @ scaled)
        turned, inverse = scaled @ axes, 1 / (sizes.clip(0)[:, None] + PENALTIES * (variance or 1))
        along = (turned.T @ (target * root))[:, None] * inverse
        leverage = np.square(turned) @ inverse
        misses = (target[:, None] - turned @ along / root[:, None]) / (1 - leverage).clip(1e-6)
        return cls(axes @ along, misses, weight)

    @property
    def losses(self) -> np.ndarray:
        return np.asarray(self.weight @ np.square(self.misses))

    @property
    def best(self) -> int:
        return int(self.losses.argmin())


def tempered(chances: np.ndarray, weight: np.ndarray | float = 1) -> np.ndarray:
    """Weigh one algorithm's outcomes by their chances. The sum is the rows that they are worth.

    Whole inverse chances would be unbiased, but then a few rows would decide the fit.
    """
    both = weight * chances**-0.6
    return np.asarray(both * both.sum() / np.square(both).sum())
