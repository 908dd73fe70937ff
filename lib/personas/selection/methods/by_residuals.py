"""For a label that is a number: neighbours replay what a share of the anchor leaves of it.

Two encoders are trained: one to bring rows with like labels together, and one for rows on which the
anchor errs alike. Validation rows choose one, and how much of the anchor its neighbours lean on.
"""

import logging
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from personas.embedding.batches import Lesson
from personas.selection.anchor import Anchor
from personas.selection.methods.by_neighbours import ByNeighbours, Targets
from personas.selection.neighbourhoods import IndexedRows, Neighbourhoods, OfNumbers
from personas.selection.neighbours import NeighbourIndex
from personas.selection.space import Placed, Space
from personas.selection.training_data import TrainingData
from personas.tasks.examples import Baseline, Examples
from personas.tasks.losses import NumberLoss

log = logging.getLogger(__name__)

_ANCHOR_SHARES = (0, 0.25, 0.5, 0.75, 1)
_JUDGED_ROWS = 5_000
# What trees leave is local. From a broad start it looks like noise, and may never be found.
_LEFTOVER_SHARPNESS = 3.3


class ByResiduals(ByNeighbours):
    @abstractmethod
    def judge(self, near: Neighbourhoods, rows: Examples, space: Space) -> float:
        """The mean loss of what the method serves for these rows."""

    @property
    def loss(self) -> NumberLoss:
        return cast(NumberLoss, self.task.loss)

    def fit_anchor(self, train: Examples, baseline: Baseline) -> Anchor | None:
        given, seed = self.settings.train, self.settings.seed
        if not given.anchor:
            return None
        return Anchor.fit(
            train, baseline, self.loss, self.sees_predictions, given.anchor_rounds, seed
        )

    def targets(self, space: Space, sample: Examples) -> tuple[Targets, dict[str, Lesson]]:
        # Each regressor's leftover counts alike, however large its errors are.
        spreads = _leftovers(space, sample, is_train=True).std(axis=0)
        targets = partial(_targets, space, (spreads / (spreads.min() or 1)).clip(1))
        leftovers = Lesson([*range(1, 1 + len(spreads))], sharpness=_LEFTOVER_SHARPNESS)
        return targets, {"labels": Lesson([0]), "leftovers": leftovers}

    def choose(self, spaces: dict[str, Space], data: TrainingData) -> tuple[Space, dict[str, Any]]:
        losses, spaces = self._compare(spaces, data.train, data.tuning[:_JUDGED_ROWS])
        name, share = min(losses, key=losses.__getitem__)
        log.info(f"Validation chose the encoder trained on {name}, with {share:.0%} of the anchor")
        needs_anchor = share or self.space_weights.anchor or not self.sees_predictions
        anchor = spaces[name].anchor if needs_anchor else None
        tried = {f"{each}, {part:g}": loss for (each, part), loss in losses.items()}
        facts = {"trained_on": name, "anchor_share": share, "candidates": tried}
        return replace(spaces[name], anchor_share=share, anchor=anchor), facts

    def _compare(
        self, candidates: dict[str, Space], train: Examples, tuning: Examples
    ) -> tuple[dict[tuple[str, float], float], dict[str, Space]]:
        """Each encoder's validation loss at each share of the anchor, and the weighted spaces."""
        first = next(iter(candidates.values()))
        known = first.expect(train.features, train.predictions, train.fold)
        asked = first.expect(tuning.features, tuning.predictions)
        known_label = first.label_estimate(train.features, train.predictions, known)
        asked_label = first.label_estimate(tuning.features, tuning.predictions, asked)
        seen = tuning.predictions if self.sees_predictions else None
        losses, spaces, k = {}, {}, min(max(self.settings.select.k), len(train))
        for name, space in candidates.items():
            parts = space.parts(train.features, known)
            space = spaces[name] = space.weighted(self.space_weights, parts)
            embedding = space.join(space.parts(tuning.features, asked))
            found = NeighbourIndex.exact(space.join(parts)).search_quickly(embedding, k)
            for share in _ANCHOR_SHARES:
                leftover = space.leftover(train, known - (1 - share) * known_label)
                indexed = IndexedRows(train.errors, leftover, train.weight)
                placed = Placed(embedding, asked - (1 - share) * asked_label)
                near = OfNumbers(tuning.features, seen, placed, found, indexed, self.loss)
                losses[name, share] = self.judge(near, tuning, space)
        return losses, spaces


def _leftovers(space: Space, rows: Examples, is_train: bool) -> np.ndarray:
    fold = rows.fold if is_train else None
    return space.leftover(rows, space.expect(rows.features, rows.predictions, fold))


def _targets(space: Space, sizes: np.ndarray, rows: Examples, is_train: bool) -> np.ndarray:
    parts = [rows.label - space.label_centre, _leftovers(space, rows, is_train) / sizes]
    return np.column_stack(parts) / space.baseline.scale
