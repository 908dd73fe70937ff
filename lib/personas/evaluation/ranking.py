"""Measure how well probabilities rank the positive class first, with intervals."""

import numpy as np
import pandas as pd
from scipy import stats

from personas.tasks.significance import CONFIDENCE, can_tell, effective_blocks

FIGURES = [name + end for name in ("auc", "average_precision") for end in ("", "_low", "_high")]

_RESAMPLES = 200


def ranking_figures(rows: pd.DataFrame) -> pd.Series:
    """Return the `FIGURES` of rows with a `score`, `is_positive`, `weight` and `block`.

    Blocks are resampled for the intervals. scikit-learn would sort the rows anew each time.
    """
    _, place = np.unique(-rows["score"].to_numpy(), return_inverse=True)
    _, block = np.unique(rows["block"].to_numpy(), return_inverse=True)
    weight, cell = rows["weight"].to_numpy(), 2 * place + rows["is_positive"].to_numpy(int)
    sizes = np.bincount(block, weight)

    def measured(copies: np.ndarray) -> np.ndarray:
        counts = np.bincount(cell, weight * copies[block], 2 * place.max() + 2)
        return _auc_and_average_precision(counts[1::2], counts[::2])

    found, reach = measured(np.ones(len(sizes))), np.full(2, np.nan)
    if can_tell(sizes) and np.isfinite(found).all():
        chances = np.full(len(sizes), 1 / len(sizes))
        draws = np.random.default_rng(0).multinomial(len(sizes), chances, _RESAMPLES)
        spread = np.nanstd(list(map(measured, draws)), axis=0, ddof=1)
        reach = stats.t.ppf(CONFIDENCE, effective_blocks(sizes) - 1) * spread
    bounded = np.column_stack([found, found - reach, found + reach]).clip(0, 1)
    return pd.Series(bounded.ravel(), FIGURES)


def _auc_and_average_precision(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Take the weight of each kind at every score, from the highest down."""
    hits, alarms = positives.cumsum(), negatives.cumsum()
    if not (hits[-1] and alarms[-1]):
        return np.full(2, np.nan)
    precision = np.divide(hits, hits + alarms, out=np.zeros(len(hits)), where=hits > 0)
    auc = (negatives * (hits - positives / 2)).sum() / (hits[-1] * alarms[-1])
    return np.array([auc, (positives * precision).sum() / hits[-1]])
