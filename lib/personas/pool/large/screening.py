"""Try a quick model on a sample, to settle how the strong members will learn from all rows.

It finds the columns that are worth learning from, be they the table's own or generated. A fit's
time grows with the columns. And where a few of them decide the label, a tree that sees only a
sample of the columns rarely has those few together. It also finds categories that mislead trees.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from personas.features.blocks import Blocks
from personas.features.categories import Category, with_levels
from personas.pool import boosting
from personas.pool.generated.features import GeneratedFeatures
from personas.pool.generated.search import Search
from personas.pool.problem import Problem, Sample
from personas.tasks.losses import LogLoss, SquaredError

WIDTHS = (24, 48, 96)  # that are tried, where that drops a third of the columns or more
LEVEL_SPLITS = {"max_cat_threshold": 96, "cat_smooth": 50, "cat_l2": 50}  # LightGBM's

_ROUNDS = 100
_TREES = {"learning_rate": 0.2, "num_leaves": 63, "max_bin": 127, "lambda_l2": 1}
_TOLERANCE = 1.5  # standard errors, by which fewer columns may do worse
# Of all that the columns gain. Where the label has no noise, two fits differ by that much by
# chance, and a column that gains less is idle.
_NEGLIGIBLE = 1e-4
_GENERATED = 8
_LEAST_GAIN = 0.03  # of the loss. Less than that, trees on all rows would find by themselves


def useful_columns(rows: Sample, blocks: Blocks, classes: int) -> list[int] | None:
    """Return the fewest columns with which a quick model does as well as with all, or None.

    The `rows` must be in random order. `classes` is 0 for a number.
    """
    every = list(range(blocks.width))
    if not (widths := [each for each in WIDTHS if 1.5 * each <= blocks.width]):
        return None
    losses, gains = _on_columns(rows, every, blocks, classes)
    needed = max(int((gains > _NEGLIGIBLE * gains.sum()).sum()), 1)
    for width in [needed] * (needed < widths[0]) + widths:
        kept = sorted(np.argsort(-gains, kind="stable")[:width].tolist())
        lost = _on_columns(rows, kept, blocks, classes)[0] - losses
        if _surely(lost) <= _NEGLIGIBLE * gains.sum() / len(rows.target):
            return kept
    return None


def useful_generated_features(
    rows: Sample, blocks: Blocks, classes: int
) -> GeneratedFeatures | None:
    """Return a few formulas and ratios if a quick model does clearly better with them.

    Mean labels are not tried, since a large table has enough rows for trees to split on levels.
    """
    if blocks.directions or not blocks.ranges:  # a formula would not keep an order
        return None
    loss = LogLoss() if classes else SquaredError()
    searched = rows.only(~_held(len(rows.target)))
    problem = Problem(searched, None, loss, classes, 0, blocks.categories, ranges=blocks.ranges)
    if not (generated := Search(problem, may_use_label=False).best(_GENERATED)[0]):
        return None
    wider = rows._replace(inputs=generated.added_to(rows.inputs))
    plain, better = (
        _on_columns(each, list(range(each.inputs.shape[1])), blocks, classes)[0]
        for each in (rows, wider)
    )
    return generated if _surely(plain - better) > _LEAST_GAIN * plain.mean() else None


def misleading_categories(
    rows: Sample, categories: Sequence[Category], count: int, classes: int
) -> list[Category]:
    """Return the categories that are thin in `count` rows, if trees do better without them.

    An aircraft says little about a flight's delay, yet among thousands of aircraft some set always
    fits the noise. Trees then spend their splits on such sets, and learn nothing else.
    """
    thick = [each for each in categories if not each.is_thin(count)]
    if not (thin := [each for each in categories if each.is_thin(count) and not each.is_pair]):
        return []
    with_them, without = (
        _trial(rows, each, classes, **LEVEL_SPLITS)[0] for each in ([*thick, *thin], thick)
    )
    return thin if _surely(with_them - without) > 0 else []


def _surely(differences: np.ndarray) -> float:
    """Return the mean of the rows' differences in loss, less what could be due to chance."""
    return float(differences.mean() - _TOLERANCE * differences.std() / math.sqrt(len(differences)))


def _held(rows: int) -> np.ndarray:
    return np.arange(rows) % 5 == 0


def _on_columns(
    rows: Sample, columns: list[int], blocks: Blocks, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Make a trial of these columns. A category's gain counts for its column."""
    rows, coded = rows._replace(inputs=rows.inputs[:, columns]), blocks.only(columns).categories
    losses, gains = _trial(rows, [Category.fit(rows.inputs, (at,)) for at in coded], classes)
    return losses, np.bincount([*range(len(columns)), *coded], gains)


def _trial(
    rows: Sample, categories: Sequence[Category], classes: int, **settings: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the quick model. Return the losses of a fifth of the rows, and each input's gain."""
    inputs = with_levels(rows.inputs, categories)
    target = rows.target if classes else rows.target.clip(*np.quantile(rows.target, [0.001, 0.999]))
    loss = LogLoss() if classes else SquaredError()
    levels = {"categorical_column": list(range(rows.inputs.shape[1], inputs.shape[1]))}
    settings |= boosting.objective(loss, classes) | _TREES | levels
    rounds = boosting.rounds_for(_ROUNDS, classes)
    is_held = _held(len(target))
    weight = {} if rows.weight is None else {"weight": rows.weight}
    model = boosting.fit(inputs, target, settings, rounds, 0, is_held, **weight)
    answers = boosting.predicted(model, inputs[is_held])
    answers = np.column_stack([1 - answers, answers]) if classes == 2 else answers
    losses = loss(target[is_held], answers) * (1 if rows.weight is None else rows.weight[is_held])
    return losses, model.feature_importance("gain")
