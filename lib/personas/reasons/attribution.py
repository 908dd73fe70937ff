"""Divide the distance of a row's estimate from the mean estimate among the user's columns.

The fair division is by Shapley values, but those would take thousands of the model's answers for
each row. So a copy of the model is made once. Rows are mixed column by column, the whole served
model answers them, and oblivious trees learn those answers. The copy's Shapley values are exact and
quick. Whatever it misses of a row's real estimate is shared out in proportion to them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from personas import threads
from personas.features.inputs import InputRecord
from personas.features.level_orders import in_order, level_orders
from personas.ingest.levels import FEWEST_SHARING
from personas.ingest.schema import Column
from personas.pool import boosting
from personas.pool.oblivious import ObliviousTrees
from personas.reasons.shapley import ShapleyTables

Estimate = Callable[[np.ndarray, pd.DataFrame], np.ndarray]  # from features and raw columns

_MIXED_A_ROW, _MIXED_A_TREE = 30, 50
_TREES = {"depth": 6, "learning_rate": 0.15, "random_strength": 0, "bootstrap_type": "No"}
_MANY_LEVELS = 30  # of which a sample of rows would miss some


@dataclass(frozen=True)
class Attribution:
    """Hold the copy of a model. Its outputs are the number, or the probabilities of classes."""

    tables: ShapleyTables
    level_means: dict[int, np.ndarray]  # by position, what stands for each level of a category
    raw_levels: dict[str, list[str]]  # by slot, the values of each raw column of text
    means: np.ndarray  # of the model's own estimates, by output

    @classmethod
    def fit(
        cls,
        estimate: Estimate,
        inputs: InputRecord,
        features: np.ndarray,
        raw: pd.DataFrame,
        is_shared: bool = False,
    ) -> Self:
        """Copy the model that gives these estimates. The rows are a sample of its training rows.

        A copy that `is_shared`, as in an export, holds nothing of fewer than five of them.
        """
        if is_shared:
            features, raw = (
                _coarse(features),
                raw.apply(lambda own: own if own.dtype.kind != "f" else _coarse(own.to_numpy())),
            )
        usual = _by_output(estimate(features, raw))
        mixed, mixed_raw = _mixed(inputs, features, raw)
        answers = _by_output(estimate(mixed, mixed_raw))
        means, is_answered = np.nanmean(usual, axis=0), np.isfinite(answers).all(axis=1)
        answers = answers[is_answered] - means
        categories = inputs.encoding.blocks.categories
        level_means = level_orders(mixed[is_answered], answers, categories, fewest_rows=1)
        texts = (each.slot for each in _own_raw(inputs) if each.kind == "category")
        raw_levels = {slot: sorted(raw[slot].dropna().unique()) for slot in texts}
        numbers = partial(_numbers, inputs, level_means, raw_levels)
        trees = _copy(numbers(mixed, mixed_raw)[is_answered], answers)
        tables = ShapleyTables.of(
            trees, _players(inputs), numbers(features, raw), FEWEST_SHARING if is_shared else 1
        )
        return cls(tables, level_means, raw_levels, means)

    def effects(
        self,
        inputs: InputRecord,
        features: np.ndarray,
        raw: pd.DataFrame,
        estimate: np.ndarray,
        explained_class: np.ndarray,
    ) -> np.ndarray:
        """Return (rows, `inputs.sources`). A row's effects add up to its estimate less the mean."""
        is_pair = estimate.ndim > 1 and estimate.shape[1] == 2
        output = explained_class * (not is_pair)
        numbers = _numbers(inputs, self.level_means, self.raw_levels, features, raw)
        values = self.tables.values(numbers, output)
        whole = _by_output(estimate)[np.arange(len(output)), output] - self.means[output]
        sizes = np.abs(values) + ~values.any(axis=1, keepdims=True)
        values += ((whole - values.sum(axis=1)) / sizes.sum(axis=1))[:, None] * sizes
        return np.where((is_pair & (explained_class == 0))[:, None], -values, values)


def _by_output(estimates: np.ndarray) -> np.ndarray:
    """Return (rows, outputs). Of two classes, the second says it all."""
    outputs = estimates.reshape(len(estimates), -1)
    return outputs[:, 1:] if outputs.shape[1] == 2 else outputs


def _coarse(values: np.ndarray) -> np.ndarray:
    """Replace each value by the middle one of the ten or so beside it in its column's order."""
    size = 2 * FEWEST_SHARING
    first = values.argsort(axis=0, kind="stable").argsort(axis=0) // size * size
    middle = (first + FEWEST_SHARING).clip(0, max(len(values) - FEWEST_SHARING, 0))
    return np.take_along_axis(np.sort(values, axis=0), middle, axis=0)


def _own_raw(inputs: InputRecord) -> list[Column]:
    """Return the columns that only the user's own models read, and their own predictions."""
    others = {inputs.exposure, *(each.name for each in inputs.encoding.columns)}
    return [each for each in inputs.raw if each.name not in others]


def _players(inputs: InputRecord) -> np.ndarray:
    """Return the position among the source columns of each of the copy's inputs."""
    columns = [*(each.column for each in inputs.encoding.features), *_own_raw(inputs)]
    return np.asarray(pd.Index(inputs.sources).get_indexer([each.name for each in columns]))


def _mixed(
    inputs: InputRecord, features: np.ndarray, raw: pd.DataFrame
) -> tuple[np.ndarray, pd.DataFrame]:
    """Make rows that take some columns from one row and the rest from another, as Shapley does."""
    rng, count = np.random.default_rng(0), _MIXED_A_ROW * len(features)
    one, other = rng.integers(len(features), size=(2, count, 1))
    donors = np.where(rng.random((count, len(inputs.sources))) < rng.random((count, 1)), one, other)
    mixed = np.take_along_axis(features, donors[:, _players(inputs)[: features.shape[1]]], axis=0)
    for at, levels in inputs.encoding.blocks.categories.items():
        if levels > _MANY_LEVELS:
            mixed[::3, at] = rng.integers(levels, size=len(mixed[::3])) / levels
    donors_of = dict(zip(inputs.sources, donors.T, strict=True))
    cells = {c.slot: raw[c.slot].to_numpy()[donors_of.get(c.name, one[:, 0])] for c in inputs.raw}
    return mixed, pd.DataFrame(cells, range(count))


def _numbers(
    inputs: InputRecord,
    level_means: dict[int, np.ndarray],
    raw_levels: dict[str, list[str]],
    features: np.ndarray,
    raw: pd.DataFrame,
) -> np.ndarray:
    """Return the copy's inputs."""
    own = [
        pd.Index(raw_levels[slot]).get_indexer(raw[slot])
        if slot in raw_levels
        else raw[slot].to_numpy(float, na_value=-np.inf)
        for slot in (each.slot for each in _own_raw(inputs))
    ]
    return np.nan_to_num(
        np.column_stack([in_order(features, level_means), *own]).astype(np.float32)
    )


def _copy(numbers: np.ndarray, answers: np.ndarray) -> ObliviousTrees:
    outputs = answers.shape[1]
    if not (np.ptp(answers, axis=0).any() and np.ptp(numbers, axis=0).any()):  # CatBoost refuses
        return ObliviousTrees(
            np.zeros((1, 1), int), np.zeros((1, 1)), np.zeros((1, 2, outputs)), np.zeros(outputs)
        )
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(
        boosting.rounds_for(len(numbers) / _MIXED_A_TREE, outputs),
        loss_function="MultiRMSE" if outputs > 1 else "RMSE",
        thread_count=threads.allowed(),
        verbose=False,
        allow_writing_files=False,
        **_TREES,
    )
    trees = ObliviousTrees.of(model.fit(numbers, answers))
    assert trees
    return trees
