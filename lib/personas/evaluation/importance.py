"""Measure how much the served loss rises when one source column is shuffled (Breiman, 2001)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from personas.model.predictor import Predictor
from personas.tasks.examples import Examples
from personas.tasks.significance import doubt

COLUMNS = ["column", "importance", "low", "high"]


def importance(
    predictor: Predictor, rows: Examples, raw: pd.DataFrame, names: Sequence[str]
) -> pd.DataFrame:
    """Return the `COLUMNS` for these source columns, on rows that the model has not seen."""
    inputs, (_, block) = predictor.inputs, np.unique(rows.block, return_inverse=True)
    before, records = _losses(predictor, rows, rows.features, raw), []
    # The rows come in the order of a hash, so the one before is a random other.
    others = np.roll(np.arange(len(rows)), 1)
    for name in names:
        is_own = [each.column.name == name for each in inputs.encoding.features]
        features = np.where(is_own, _donors(predictor, rows.features[others], name), rows.features)
        slots = (each.slot for each in inputs.raw if each.name == name)
        shuffled = raw.assign(**{slot: raw[slot].to_numpy()[others] for slot in slots})
        rise = _losses(predictor, rows, features, shuffled) - before
        half_width = doubt(np.bincount(block, rise * rows.weight), np.bincount(block, rows.weight))
        mean = float(rows.mean(rise))
        records.append((name, mean, mean - half_width, mean + half_width))
    return pd.DataFrame(records, columns=COLUMNS)


def _donors(predictor: Predictor, others: np.ndarray, name: str) -> np.ndarray:
    """Return the rows whose values stand in for this column's.

    Test rows may all be from one period, so a model's date takes those of train rows.
    """
    horizon, monitor = predictor.selector.policy.horizon, predictor.selector.monitor
    if (
        horizon
        and monitor
        and predictor.inputs.encoding.features[horizon.position].column.name == name
    ):
        return np.resize(monitor.usual, others.shape)
    return others


def _losses(
    predictor: Predictor, rows: Examples, features: np.ndarray, raw: pd.DataFrame
) -> np.ndarray:
    if predictor.selector.space.task.has_predictions:
        return predictor.losses(features, raw, rows.label)
    return predictor.regrets(features, raw, rows.errors)
