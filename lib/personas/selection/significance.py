"""How sure a mean gain is, when rows of one block share their luck."""

import numpy as np
from scipy import stats


def margin(sums: np.ndarray, sizes: np.ndarray, confidence: float) -> float:
    """How far the mean may be too high, one-sided, given each block's sum and size."""
    if len(sums) < 2:
        return np.inf
    deviations = sums - sizes * sums.sum() / sizes.sum()
    variance = np.square(deviations).sum() * len(sums) / (len(sums) - 1)
    # Student's t, because a forward split may leave only two or three periods.
    return float(stats.t.ppf(confidence, len(sums) - 1) * np.sqrt(variance) / sizes.sum())


def is_real(gains: np.ndarray, block: np.ndarray, confidence: float) -> bool:
    """Whether the mean gain is above 0 beyond its noise."""
    _, position, sizes = np.unique(block, return_inverse=True, return_counts=True)
    return bool(gains.mean() > margin(np.bincount(position, gains), sizes, confidence))
