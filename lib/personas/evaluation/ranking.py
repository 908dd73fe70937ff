"""Measure how well probabilities rank the positive class first, with intervals."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import stats

from personas.engine import Table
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

    found, half_width = measured(np.ones(len(sizes))), np.full(2, np.nan)
    if can_tell(sizes) and np.isfinite(found).all():
        chances = np.full(len(sizes), 1 / len(sizes))
        draws = np.random.default_rng(0).multinomial(len(sizes), chances, _RESAMPLES)
        spread = np.nanstd(list(map(measured, draws)), axis=0, ddof=1)
        half_width = stats.t.ppf(CONFIDENCE, effective_blocks(sizes) - 1) * spread
    bounded = np.column_stack([found, found - half_width, found + half_width]).clip(0, 1)
    return pd.Series(bounded.ravel(), FIGURES)


def _auc_and_average_precision(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Take the weight of each kind at every score, from the highest down."""
    hits, alarms = positives.cumsum(), negatives.cumsum()
    if not (hits[-1] and alarms[-1]):
        return np.full(2, np.nan)
    precision = np.divide(hits, hits + alarms, out=np.zeros(len(hits)), where=hits > 0)
    auc = (negatives * (hits - positives / 2)).sum() / (hits[-1] * alarms[-1])
    return np.array([auc, (positives * precision).sum() / hits[-1]])


def ranked(rows: Table, keys: list[str]) -> pd.DataFrame:
    """Return the figures for each value of the keys. Rows without a `score` do not count."""

    def measure(batch: pa.Table) -> pd.DataFrame:
        groups = batch.to_pandas().groupby(keys, dropna=False)
        return pd.DataFrame(
            {**dict(zip(keys, key, strict=True)), **ranking_figures(own)} for key, own in groups
        )

    scored = rows.select(*keys, "score", "is_positive", "weight", "block")
    groups = scored.where("score", "!=", None).where("weight", ">", 0).hashed("group", *keys)
    types = rows.types(*keys) | dict.fromkeys(FIGURES, pa.float64())
    return groups.grouped("group").map(measure, types).collect().to_pandas().set_index(keys)
