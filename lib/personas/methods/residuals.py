"""Learn a space for a label that is a number.

Neighbours replay what a share of the base model leaves of the label. Two encoders are trained: one
brings rows with like labels together, and the other rows on which the base model errs alike.
Validation rows choose one, and the share of the base model that its neighbours lean on.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from personas.embedding.mining import EncoderSpec
from personas.embedding.progress import Trained
from personas.embedding.training_data import TrainingData
from personas.methods import neighbour_learning
from personas.methods.method import Learnt, Method
from personas.methods.neighbour_learning import JUDGED_ROWS, Targets
from personas.neighbours.neighbourhoods import IndexedRows, OfNumbers
from personas.neighbours.rules import NeighbourRule
from personas.neighbours.space import Placed, Space
from personas.tasks.examples import Examples
from personas.tasks.losses import NumberLoss

log = logging.getLogger(__name__)

# The loss on each row of what a method would serve, were these its neighbours and its rule.
Judge = Callable[[OfNumbers, NeighbourRule, Examples], np.ndarray]

_BASE_SHARES = (0, 0.25, 0.5, 0.75, 1)
# What trees leave is local. From a broad start it looks like noise, and may never be found.
_RESIDUAL_SHARPNESS = 3.3


def targets(space: Space, data: TrainingData) -> Targets:
    """Return the label for one encoder, and the base model's residuals for the other."""
    # Each regressor's residual counts alike, however large its errors are.
    spreads = _residuals(space, neighbour_learning.sample_of(data), is_train=True).std(axis=0)
    encoders = {
        "labels": EncoderSpec([0]),
        "residuals": EncoderSpec([*range(1, 1 + len(spreads))], sharpness=_RESIDUAL_SHARPNESS),
    }
    return Targets(partial(_targets, space, (spreads / (spreads.min() or 1)).clip(1)), encoders)


def best_space(
    method: Method, data: TrainingData, space: Space, encoders: dict[str, Trained], judge: Judge
) -> Learnt:
    """Try each encoder at each share of the base model, and keep the best on validation rows."""
    train, judged = data.train, data.tuning[:JUDGED_ROWS]
    known = space.expect(train.features, train.predictions, train.fold)
    asked = space.expect(judged.features, judged.predictions)
    known_label = space.label_estimate(train.features, train.predictions, known)
    asked_label = space.label_estimate(judged.features, judged.predictions, asked)
    seen = judged.predictions if method.sees_predictions else None
    loss, losses = cast(NumberLoss, method.task.loss), {}
    candidates = neighbour_learning.candidates(
        method, space, encoders, (train, known), (judged, asked)
    )
    # Old labels may win one quiet stretch, but only residuals still hold once the level has moved.
    # Nor would a mix of labels and residuals keep an order.
    shares = (1,) if method.settings.data.time or method.settings.data.is_ordered else _BASE_SHARES
    for name, candidate in candidates.items():
        rule = method.neighbour_rules(candidate.space)[0]
        for share in shares:
            residual = space.residual(train, known - (1 - share) * known_label)
            indexed = IndexedRows(train.errors, residual, train.weight)
            withheld = (1 - share) * asked_label
            placed = Placed(candidate.embedding, asked - withheld, withheld[:, 0])
            near = OfNumbers(judged.features, seen, placed, candidate.neighbours, indexed, loss)
            losses[name, share] = float(judged.mean(judge(near, rule, judged)))

    name, share = min(losses, key=losses.__getitem__)
    log.info(f"Validation chose the encoder trained on {name}, with {share:.0%} of the base model")
    best = replace(candidates[name].space, base_share=share)
    tried = {f"{each}, {part:g}": value for (each, part), value in losses.items()}
    return best, candidates[name].facts | {"anchor_share": share, "candidates": tried}


def _residuals(space: Space, rows: Examples, is_train: bool) -> np.ndarray:
    fold = rows.fold if is_train else None
    return space.residual(rows, space.expect(rows.features, rows.predictions, fold))


def _targets(space: Space, sizes: np.ndarray, rows: Examples, is_train: bool) -> np.ndarray:
    parts = [rows.label - space.label_centre, _residuals(space, rows, is_train) / sizes]
    return np.column_stack(parts) / space.single_best.scale
