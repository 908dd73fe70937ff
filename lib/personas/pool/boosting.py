"""Repeatable LightGBM fits, for the anchors and the rival stack."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from personas.tasks.examples import FOLDS

REPEATABLE = {"deterministic": True, "force_col_wise": True, "verbose": -1}

_PATIENCE = 30


def threads() -> int:
    """The cores that this process may use. Spark tells its workers through OMP_NUM_THREADS."""
    return int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)


def fit(
    inputs: np.ndarray,
    target: np.ndarray,
    parameters: dict[str, Any],
    rounds: int,
    seed: int,
    held: np.ndarray | None = None,
) -> Any:
    """Rows marked `held` are not learnt from. They stop the fit once it no longer helps them."""
    import lightgbm

    parameters = {"num_threads": threads(), "seed": seed, **REPEATABLE, **parameters}
    if held is None or not held.any():
        return lightgbm.train(parameters, lightgbm.Dataset(inputs, target), rounds)
    return lightgbm.train(
        parameters,
        lightgbm.Dataset(inputs[~held], target[~held]),
        rounds,
        valid_sets=[lightgbm.Dataset(inputs[held], target[held])],
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
    )


def cross_fit(
    inputs: np.ndarray,
    target: np.ndarray,
    fold: np.ndarray,
    parameters: dict[str, Any],
    rounds: int,
    seed: int,
) -> list[Any]:
    """One model without each fold. Sampling columns makes them differ, which helps their mean."""
    varied = {"feature_fraction": 0.7, "num_threads": max(threads() // FOLDS, 1), **parameters}

    def without(k: int) -> Any:
        return fit(inputs, target, varied, rounds, seed + k, held=fold == k)

    with ThreadPoolExecutor(FOLDS) as fits:  # side by side, no core waits for another
        return list(fits.map(without, range(FOLDS)))
