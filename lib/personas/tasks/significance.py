"""Tell how sure a mean gain is, when the errors within a block are correlated."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from personas.tasks.examples import Examples

CONFIDENCE = 0.975  # on each side, for figures on test rows

_SHARES = np.linspace(0, 1, 21).tolist()
_FEWEST_BLOCKS = 8  # with fewer, their spread says too little about the next one


def effective_blocks(sizes: np.ndarray) -> float:
    """Count blocks as Kish does: a large one among small ones counts as little more than one."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if sizes.any() else 0.0


def can_tell(sizes: np.ndarray) -> bool:
    """Tell whether blocks of these sizes are enough for an interval."""
    return round(effective_blocks(sizes)) >= _FEWEST_BLOCKS


def influence(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return how far each block pulls the ratio of the totals. `sums` may have several columns."""
    return np.asarray(
        (sums - np.multiply.outer(sizes, sums.sum(axis=0) / sizes.sum())) / sizes.sum()
    )


def half_width(pulls: np.ndarray, blocks: float, confidence: float) -> np.ndarray:
    """Return how far an estimate may be off on one side, given each block's influence on it."""
    if blocks < 1.5:
        return np.full(pulls.shape[1:], np.inf)
    spread = np.sqrt(np.square(pulls).sum(axis=0) * blocks / (blocks - 1))
    # Student's t, because a forward split may leave only two or three periods.
    return np.asarray(stats.t.ppf(confidence, blocks - 1) * spread)


def margin(sums: np.ndarray, sizes: np.ndarray, confidence: float) -> float:
    """Return how far the mean may be too high, given each block's sum and size."""
    if not sizes.any():
        return np.inf
    return float(half_width(influence(sums, sizes), effective_blocks(sizes), confidence))


def corrected(confidence: float, tried: int) -> float:
    """Apply Bonferroni's correction, so that the best of several has this confidence."""
    return 1 - (1 - confidence) / max(tried, 1)


def is_real(gains: np.ndarray, rows: Examples, confidence: float) -> bool:
    """Tell whether the mean gain on these rows is above 0 beyond its noise."""
    _, block = np.unique(rows.block, return_inverse=True)
    sums, sizes = (np.bincount(block, each) for each in (gains * rows.weight, rows.weight))
    return bool(rows.mean(gains) > margin(sums, sizes, confidence))


def doubt(sums: np.ndarray, sizes: np.ndarray, confidence: float = CONFIDENCE) -> float:
    """Return how far a mean on test rows may be off, or NaN if their blocks are too few to tell."""
    return margin(sums, sizes, confidence) if can_tell(sizes) else np.nan


def supported_share(
    losses_at: Callable[[float], np.ndarray],
    weight: np.ndarray,
    block: np.ndarray,
    confidence: float,
) -> float:
    """Return how much of a correction to take, from 0 to 1, given each row's loss at any share.

    The best share on these rows is shrunk by how much of its gain could be noise. At the best share
    the gain is half of the slope, which is what the James-Stein estimate sets against its error.
    """
    best = min(_SHARES, key=lambda share: float(losses_at(share) @ weight))
    _, block = np.unique(block, return_inverse=True)
    sums = np.bincount(block, (losses_at(0) - losses_at(best)) * weight)
    sizes = np.bincount(block, weight)
    if not (gain := sums.sum() / sizes.sum()) > 0:
        return 0
    return float(best * max(1 - (margin(sums, sizes, confidence) / (2 * gain)) ** 2, 0))
