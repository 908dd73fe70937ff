"""Find the columns of a wide table that are worth learning from on all of its rows.

A fit's time grows with the columns. And where a few of them decide the label, a tree that sees only
a sample of the columns rarely has those few together.
"""

import math

import numpy as np

from personas.features.blocks import Blocks
from personas.features.categories import Category, with_levels
from personas.pool import boosting
from personas.pool.problem import Sample
from personas.tasks.losses import LogLoss, SquaredError

WIDTHS = (24, 48, 96)  # that are tried, where that drops a third of the columns or more

_JUDGED_ROWS, _ROUNDS = 200_000, 100
_TREES = {"learning_rate": 0.2, "num_leaves": 63, "max_bin": 127, "lambda_l2": 1}
_TOLERANCE = 1.5  # standard errors, by which fewer columns may do worse
# Of all that the columns gain. Where the label has no noise, two fits differ by that much by luck,
# and a column that gains less is idle.
_NEGLIGIBLE = 1e-4


def useful_columns(rows: Sample, blocks: Blocks, classes: int) -> list[int] | None:
    """Return the fewest columns with which a quick model does as well as with all, or None.

    The `rows` must be in random order. `classes` is 0 for a number.
    """
    every = list(range(blocks.width))
    if not (widths := [each for each in WIDTHS if 1.5 * each <= blocks.width]):
        return None
    weight = None if rows.weight is None else rows.weight[:_JUDGED_ROWS]
    rows = Sample(rows.inputs[:_JUDGED_ROWS], rows.target[:_JUDGED_ROWS], weight)
    losses, gains = _trial(rows, every, blocks, classes)
    needed = max(int((gains > _NEGLIGIBLE * gains.sum()).sum()), 1)
    for width in [needed] * (needed < widths[0]) + widths:
        kept = sorted(np.argsort(-gains, kind="stable")[:width].tolist())
        lost = _trial(rows, kept, blocks, classes)[0] - losses
        noise = lost.std() / math.sqrt(len(lost))
        if lost.mean() <= _TOLERANCE * noise + _NEGLIGIBLE * gains.sum() / len(rows.target):
            return kept
    return None


def _trial(
    rows: Sample, columns: list[int], blocks: Blocks, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit on these columns. Return the losses of a fifth of the rows, and each column's gain."""
    features = rows.inputs[:, columns]
    coded = list(blocks.only(columns).categories)
    inputs = with_levels(features, [Category.fit(features, (at,)) for at in coded])
    target = rows.target if classes else rows.target.clip(*np.quantile(rows.target, [0.001, 0.999]))
    loss = LogLoss() if classes else SquaredError()
    levels = {"categorical_column": list(range(len(columns), inputs.shape[1]))}
    settings = boosting.objective(loss, classes) | _TREES | levels
    rounds = boosting.rounds_for(_ROUNDS, classes)
    is_held = np.arange(len(target)) % 5 == 0
    weight = {} if rows.weight is None else {"weight": rows.weight}
    model = boosting.fit(inputs, target, settings, rounds, 0, is_held, **weight)
    answers = boosting.predicted(model, inputs[is_held])
    answers = np.column_stack([1 - answers, answers]) if classes == 2 else answers
    losses = loss(target[is_held], answers) * (1 if rows.weight is None else rows.weight[is_held])
    return losses, np.bincount([*range(len(columns)), *coded], model.feature_importance("gain"))
