"""Compute performance vectors in memory. Tests hold the Spark expressions equal to these."""

import numpy as np


def from_regrets(errors: np.ndarray) -> np.ndarray:
    """Give 1 to the best, and a half to the mean regret."""
    scale = errors.mean() or 1.0
    return scale / (scale + errors)


def riip_mpre(errors: np.ndarray, label: np.ndarray) -> np.ndarray:
    largest_possible = np.maximum(label.max() - label, label - label.min())[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        product = (
            (1 - errors / largest_possible).clip(0) * errors.min(axis=1, keepdims=True) / errors
        )
    return np.where(errors == 0, 1.0, product)
