"""Fit LightGBM repeatably, for the base models and the baseline stack."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from personas import threads
from personas.features.categories import Category, with_levels
from personas.tasks.examples import FOLDS, Examples, by_fold
from personas.tasks.losses import Loss

REPEATABLE = {"deterministic": True, "force_col_wise": True, "verbose": -1}

_PATIENCE = 30
_ROWS_A_TREE, _STOPPING_ROWS = 80_000, 30_000
_TREES_A_PASS, _LEAVES_A_PASS = 100, 25_000
_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "binary": expit,
    "multiclass": lambda scores: softmax(scores, axis=1),
    **dict.fromkeys(("poisson", "tweedie"), np.exp),
    **dict.fromkeys(("custom", "l2", "quantile"), np.asarray),
}


@dataclass(frozen=True)
class BoostedTrees:
    """Hold a LightGBM model, and predict as it would."""

    booster: Any
    objective: str
    levels: tuple[Category, ...] = ()  # whose codes follow the inputs

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        inputs = with_levels(inputs, self.levels)
        if (link := _LINKS.get(self.objective)) is None:  # a grid may name any objective
            return predicted(self.booster, inputs)
        return link(raw_scores(self.booster, inputs))


def predicted(model: Any, inputs: np.ndarray, *arguments: Any, **options: Any) -> np.ndarray:
    """Call a model's `predict`. LightGBM would take every core that it sees."""
    if type(model).__module__.startswith("lightgbm"):
        options["num_threads"] = threads.allowed()
    return np.asarray(model.predict(inputs, *arguments, **options))


def raw_scores(booster: Any, inputs: np.ndarray) -> np.ndarray:
    """Sum the trees in passes that fit the processor's cache, which halves the time."""
    leaves = int(booster.params.get("num_leaves", 0))
    trees = min(_TREES_A_PASS, _LEAVES_A_PASS / max(leaves, 1))
    rounds = math.ceil(trees / booster.num_model_per_iteration())
    starts = range(0, max(booster.current_iteration(), 1), rounds)
    return np.asarray(sum(predicted(booster, inputs, at, rounds, raw_score=True) for at in starts))


def objective(loss: Loss, classes: int = 0) -> dict[str, Any]:
    """Return LightGBM's parameters for a loss. Two classes need only one tree a round."""
    if classes == 2:
        return {"objective": "binary"}
    return loss.lightgbm | ({"num_class": classes} if classes else {})


def rounds_for(rounds: float, classes: int) -> int:
    """Return fewer rounds for many classes, where each round grows a tree for every class."""
    return math.ceil(rounds / (math.sqrt(classes) if classes > 2 else 1))


def fit(
    inputs: np.ndarray,
    target: np.ndarray,
    parameters: dict[str, Any],
    rounds: int,
    seed: int,
    held: np.ndarray | None = None,
    **by_row: np.ndarray,
) -> Any:
    """Fit LightGBM.

    Rows marked `held` are not learnt from. They stop the fit once it no longer helps them.

    `by_row` may have LightGBM's `weight` and `init_score`.
    """
    import lightgbm

    def dataset(rows: Any) -> Any:
        fields: Any = {name: values[rows] for name, values in by_row.items()}
        return lightgbm.Dataset(inputs[rows], target[rows], **fields)

    parameters = {"num_threads": threads.allowed(), "seed": seed, **REPEATABLE, **parameters}
    if held is None or not held.any():
        return lightgbm.train(parameters, dataset(slice(None)), rounds)
    stop = lightgbm.early_stopping(_PATIENCE, verbose=False)
    watched = dataset(np.flatnonzero(held)[:: math.ceil(held.sum() / _STOPPING_ROWS)])
    return lightgbm.train(parameters, dataset(~held), rounds, [watched], callbacks=[stop])


def cross_fit(
    inputs: np.ndarray,
    target: np.ndarray,
    rows: Examples,
    parameters: dict[str, Any],
    rounds: int,
    seed: int,
    **by_row: np.ndarray,
) -> list[Any]:
    """Fit one model without each fold.

    Sampling columns makes them differ, which helps their mean.
    """
    varied = {"feature_fraction": 0.7, **parameters}
    if (share := _ROWS_A_TREE / len(rows) * FOLDS / (FOLDS - 1)) < 1:
        varied |= {
            "bagging_fraction": share,
            "bagging_freq": 5,
            "bin_construct_sample_cnt": _ROWS_A_TREE,
        }
    by_row |= {"weight": rows.weight / rows.weight.mean()}

    def without(k: int, own_threads: int) -> Any:
        own = {"num_threads": own_threads, **varied}
        return fit(inputs, target, own, rounds, seed + k, rows.fold == k, **by_row)

    return side_by_side(without, FOLDS)


def side_by_side(fit_one: Callable[[int, int], Any], count: int) -> list[Any]:
    """Do `count` fits at once. Each is given its number and its share of the threads.

    The threads of one fit spin while they wait for each other, which can take ten times as long
    on a busy machine.
    """
    with ThreadPoolExecutor(min(count, max(threads.cores(), FOLDS))) as fits:
        return list(fits.map(fit_one, range(count), [max(threads.allowed() // count, 1)] * count))


def held_out(
    models: list[Any],
    inputs: np.ndarray,
    fold: np.ndarray | None,
    predict: Callable[[Any, np.ndarray], np.ndarray] = predicted,
) -> np.ndarray:
    """Estimate a train row by the model without its `fold`, and a new row by their mean."""
    if fold is None:
        estimates = np.mean([predict(model, inputs) for model in models], axis=0)
    else:
        estimates = by_fold(fold, lambda k, rows: predict(models[k], inputs[rows]))
    return np.asarray(estimates).reshape(len(inputs), -1)
