"""`informed` for classes: one encoder brings rows of a class together, and they vote."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.optimize import minimize

from personas.embedding.batches import Lesson
from personas.selection.class_anchor import ClassAnchor
from personas.selection.methods.by_neighbours import ByNeighbours, Targets
from personas.selection.neighbourhoods import IndexedRows, OfClasses
from personas.selection.neighbours import NeighbourIndex
from personas.selection.rules import ClassMix, Policy
from personas.selection.space import Space
from personas.selection.training_data import TrainingData
from personas.selection.tuning import Trial
from personas.tasks.examples import Baseline, Examples
from personas.tasks.losses import LogLoss

_JUDGED_ROWS = 5_000
_PULL = 2  # towards the usual mix, in rows' worth of loss, since validation rows may be few


class InformedForClasses(ByNeighbours):
    sees_predictions, rules = True, ("softmax_replay", "weighted_replay", "replay")

    def fit_anchor(self, train: Examples, baseline: Baseline) -> ClassAnchor:
        given = self.settings.train
        return ClassAnchor.fit(train, given.anchor * given.anchor_rounds, self.settings.seed)

    def targets(self, space: Space, sample: Examples) -> tuple[Targets, dict[str, Lesson]]:
        return _labels, {"labels": Lesson([0])}

    def choose(self, spaces: dict[str, Space], data: TrainingData) -> tuple[Space, dict[str, Any]]:
        train, tuning, losses, weighted = data.train, data.tuning[:_JUDGED_ROWS], {}, {}
        first, k = next(iter(spaces.values())), min(max(self.settings.select.k), len(train))
        known = first.expect(train.features, train.predictions, train.fold)
        indexed = IndexedRows(train.errors, first.leftover(train, known), train.weight)
        for name, space in spaces.items():
            parts = space.parts(train.features, known)
            space = weighted[name] = space.weighted(self.space_weights, parts)
            placed = space.place(tuning.features, tuning.predictions)
            found = NeighbourIndex.exact(space.join(parts)).search_quickly(placed.embedding, k)
            near = OfClasses(tuning.features, tuning.predictions, placed, found, indexed, LogLoss())
            blend = near.blend(self.neighbour_rules(space)[0], Policy())
            losses[name] = float(tuning.mean(near.loss(tuning.label, blend)))
        name = min(losses, key=losses.__getitem__)
        return weighted[name], {"trained_on": name, "candidates": losses}

    def decide(self, trial: Trial, space: Space) -> dict[str, Any]:
        mix, options = _best_mix(trial), self.neighbour_rules(space)
        trial = replace(trial, policy=trial.policy.model_copy(update={"mix": mix}))
        decided = super().decide(trial, space)
        blend = trial.choose_blend(options, decided["pick"], self.settings.select.confidence)
        return decided | {"mix": mix, "blend": blend}


def _labels(rows: Examples, is_train: bool) -> np.ndarray:
    return rows.label[:, None]


def _best_mix(trial: Trial) -> ClassMix:
    """By log loss, whatever the run's, since that makes the probabilities calibrated."""
    tunes, rows = ~trial.validation.calibrates, trial.validation.tuning
    anchor = np.vstack([near.placed.expected for near in trial.chunks])[tunes]
    chunks = cast(list[OfClasses], trial.chunks)
    voted = np.vstack([near.votes(trial.policy.widest, anchor.shape[1]) for near in chunks])[tunes]
    usual = np.array([0.5, 0.5, np.log(0.02)])

    def mix(point: np.ndarray) -> ClassMix:
        return ClassMix(anchor_power=point[0], vote_power=point[1], prior=np.exp(point[2]))

    def loss(point: np.ndarray) -> float:
        pull = _PULL * np.square((point - usual) * [1, 1, 0.2]).sum() / len(rows)
        return float(rows.mean(LogLoss()(rows.label, mix(point).of(anchor, voted))) + pull)

    return mix(minimize(loss, usual, bounds=[(0, 2), (0, 2), (-9, 2)]).x)
