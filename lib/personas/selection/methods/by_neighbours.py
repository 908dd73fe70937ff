"""Training through the neighbours, on batches mined from the embedding.

Two encoders are trained: one to bring rows with like labels together, and one for rows on which the
anchor errs alike. Validation rows choose one, and how much of the anchor its neighbours lean on.
"""

import logging
from abc import abstractmethod
from dataclasses import asdict, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from personas.config import SpaceWeights, TrainSettings
from personas.selection.anchor import Anchor
from personas.selection.methods.base import Checkpoint, Method
from personas.selection.neighbours import NeighbourIndex
from personas.selection.rules import IndexedRows, Neighbourhoods
from personas.selection.space import EncoderInputs, Placed, Space
from personas.selection.training_data import TrainingData
from personas.tasks.examples import Baseline, Examples

log = logging.getLogger(__name__)

_ANCHOR_SHARES = (0, 0.25, 0.5, 0.75, 1)
_SAMPLE_ROWS, _WATCHED_ROWS, _JUDGED_ROWS = 50_000, 1_536, 5_000
_ROWS_A_STEP, _FEWEST_STEPS = 10, 160
_EXACT_IN_FLOAT32 = 2**24
_FOR_PAIRS = ("epochs", "batch_pairs", "margin", "pair_weight")


class ByNeighbours(Method):
    usual: ClassVar[dict[str, Any]] = {"layers": [128, 32], "min_steps": 800, "learning_rate": 0.01}

    @abstractmethod
    def judge(self, near: Neighbourhoods, rows: Examples, space: Space) -> float:
        """The mean loss of what the method serves for these rows."""

    def fit_space(
        self, data: TrainingData, checkpoint: Checkpoint | None = None
    ) -> tuple[Space, dict[str, Any]]:
        given, train, baseline = self.settings.train, data.train, Baseline.of(data.mean_errors)
        for key in _FOR_PAIRS:
            if getattr(given, key) != getattr(TrainSettings(), key):
                log.warning(f"train.{key} has no effect on method {self.settings.method}")
        anchor, sees = None, self.sees_predictions
        if given.anchor:
            log.info(f"Fitting the tree anchor on {len(train):,} rows")
            anchor = Anchor.fit(
                train, baseline, self.task.loss, sees, given.anchor_rounds, self.settings.seed
            )
        inputs, weights = EncoderInputs(baseline, sees).binned(train), given.space or SpaceWeights()
        axes = self.feature_axes(inputs.of(train.features, None))
        space = Space(
            self.task, inputs, None, anchor, axes, label_centre=float(np.median(train.label))
        )

        how = self.resume(checkpoint)
        trained = self._train(data, space, how) if weights.learnt else {"nothing": (None, [])}
        candidates = {
            name: replace(space, encoder=encoder, weighs_by_distance=bool(encoder))
            for name, (encoder, _) in trained.items()
        }
        losses, spaces = self._compare(candidates, weights, train, data.tuning[:_JUDGED_ROWS])
        name, share = min(losses, key=losses.__getitem__)
        log.info(f"Validation chose the encoder trained on {name}, with {share:.0%} of the anchor")
        history = list(map(asdict, trained[name][1]))
        facts = {
            "device": how[0].type,
            "steps": history[-1]["step"] if history else 0,
            "space": weights.model_dump(),
            "trained_on": name,
            "anchor_share": share,
            "candidates": {f"{each}, {part:g}": loss for (each, part), loss in losses.items()},
        }
        needs_anchor = share or weights.anchor or not sees
        chosen = replace(spaces[name], anchor_share=share, anchor=anchor if needs_anchor else None)
        return chosen, facts | {"history": history}

    def _train(
        self, data: TrainingData, space: Space, how: tuple[Any, int, bytes | None, Any]
    ) -> dict[str, tuple[Any, list[Any]]]:
        from personas.embedding.neighbour_trainer import Rows, train_encoders

        sample, columns = data.train[:_SAMPLE_ROWS], data.train.features.shape[1]
        # Each regressor's leftover counts alike, however large its errors are.
        spreads = _leftovers(space, sample).std(axis=0)
        ends = partial(_training_rows, space, (spreads / (spreads.min() or 1)).clip(1))
        draw, population = data.batches(ends, columns)
        watched = ends(data.tuning[:_WATCHED_ROWS], is_train=False)
        rows = Rows(draw, population, ends(sample), watched, columns)
        targets = {
            "labels": [columns],
            "leftovers": [columns + 1 + at for at in range(len(spreads))],
        }
        settings = self.training
        if not self.settings.train.min_steps:  # a small table is learnt sooner
            steps = min(max(population // _ROWS_A_STEP, _FEWEST_STEPS), self.usual["min_steps"])
            settings = settings.model_copy(update={"min_steps": steps})
        trained = train_encoders(rows, list(targets.values()), settings, *how)
        return dict(zip(targets, trained, strict=True))

    def _compare(
        self, candidates: dict[str, Space], weights: SpaceWeights, train: Examples, tuning: Examples
    ) -> tuple[dict[tuple[str, float], float], dict[str, Space]]:
        """Each encoder's validation loss at each share of the anchor, and the weighted spaces."""
        first = next(iter(candidates.values()))
        known = first.expect(train.features, train.predictions, train.fold)
        asked = first.expect(tuning.features, tuning.predictions)
        known_label = first.label_estimate(train.features, train.predictions, known)
        asked_label = first.label_estimate(tuning.features, tuning.predictions, asked)
        losses, spaces, k = {}, {}, min(max(self.settings.select.k), len(train))
        for name, space in candidates.items():
            parts = space.parts(train.features, known)
            space = spaces[name] = space.weighted(weights, parts)
            embedding = space.join(space.parts(tuning.features, asked))
            found = NeighbourIndex.exact(space.join(parts)).search_quickly(embedding, k)
            for share in _ANCHOR_SHARES:
                indexed = IndexedRows(
                    train.errors, space.leftover(train, known - (1 - share) * known_label)
                )
                placed = Placed(embedding, asked - (1 - share) * asked_label)
                near = Neighbourhoods(
                    tuning.features, tuning.predictions, placed, found, indexed, self.task.loss
                )
                losses[name, share] = self.judge(near, tuning, space)
        return losses, spaces


def _leftovers(space: Space, rows: Examples, is_train: bool = True) -> np.ndarray:
    fold = rows.fold if is_train else None
    return space.leftover(rows, space.expect(rows.features, rows.predictions, fold))


def _training_rows(
    space: Space, sizes: np.ndarray, rows: Examples, is_train: bool = True
) -> np.ndarray:
    """Inputs, targets and tags. A new row would have no neighbour in its block, and no twin."""
    targets = [rows.label - space.label_centre, _leftovers(space, rows, is_train) / sizes]
    content = pd.DataFrame(np.column_stack([rows.features, rows.label]))
    twins = pd.util.hash_pandas_object(content, index=False).to_numpy()
    tags = (each % _EXACT_IN_FLOAT32 for each in (rows.block, twins))
    scaled = (each / space.baseline.scale for each in targets)
    return np.column_stack([space.inputs.of(rows.features, None), *scaled, *tags]).astype(
        np.float32
    )
