"""Define `informed`, which also sees the pool's predictions, and so can blend as well as pick.

1. The members' weighted mean is the first estimate, and a few trees learn where that is off.
2. An encoder is trained so that a row's neighbours predict its label, or that estimate's residual.
3. The neighbours' outcomes are replayed as outcomes that a new row may have.
4. The blend moves from the first estimate towards theirs, as far as validation rows support.
5. The pick is the member that would do best under those outcomes.
"""

import logging
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import cast

import numpy as np
from scipy.optimize import minimize

from personas.base_models.classes import ClassBaseModel
from personas.base_models.ensemble import Ensemble
from personas.config import RuleName
from personas.embedding.mining import EncoderSpec
from personas.embedding.progress import Checkpoint, Trained
from personas.embedding.training_data import TrainingData
from personas.ensemble.weights import ensemble_weights
from personas.methods import large_tables, neighbour_learning, residuals
from personas.methods.method import Learnt, Method
from personas.methods.trial import Trial
from personas.neighbours import intervals
from personas.neighbours.neighbourhoods import IndexedRows, OfClasses, OfNumbers
from personas.neighbours.policy import ClassMix, Policy
from personas.neighbours.rules import NeighbourRule
from personas.neighbours.space import Placed, Space
from personas.tasks.examples import Examples
from personas.tasks.losses import Correction, Deviance, LogLoss, NumberLoss, SquaredError

log = logging.getLogger(__name__)

_RULES: tuple[RuleName, ...] = ("softmax_replay", "weighted_replay", "replay")
_LEAST_SHARE = 0.5
_TRIED_SHARES = (0.25, 0.5, 0.75, 1)
_MOST_DIFFERENCE_WEIGHT = 5
_PULL = 2  # towards the usual mix, in rows' worth of loss, since validation rows may be few


class Informed(Method):
    """Define `informed` for a number. The spread of the replayed labels also gives an interval.

    The spread of the replayed labels also gives an interval.
    """

    sees_predictions = True
    rules = _RULES
    training_defaults = neighbour_learning.TRAINING_DEFAULTS

    def fit_space(self, data: TrainingData, checkpoint: Checkpoint | None = None) -> Learnt:
        single_best, loss = self.task.single_best(data.reference), cast(NumberLoss, self.task.loss)
        ensemble = Ensemble(*_weights(self, data), single_best.scale, residual_models=[])
        ensemble = replace(ensemble, least_share=self._least_share)
        if held := _rows_for_trees(self, data):
            ensemble = ensemble.with_trees(_without_hidden(data), held, loss, self.settings)
        space = neighbour_learning.untrained_space(self, data.train, single_best, ensemble)
        if large_tables.learns_from_all_rows(self, data):
            target = partial(_residual, space, data.large.network if data.large else None)
            return large_tables.learn_space(self, data, space, target, checkpoint)
        targets = residuals.targets(space, data)
        encoders = neighbour_learning.learn(self, data, space, targets, checkpoint)
        return residuals.best_space(self, data, space, encoders, judge=_blend_losses)

    def settle_policy(self, trial: Trial, space: Space) -> Policy:
        """Settle the blend, suit it to the loss, choose the pick, and calibrate the interval."""
        select = self.settings.select
        trial = trial.but(least_share=self._least_share)
        trial = trial.with_blend(self.neighbour_rules(space), select.confidence)
        trial = trial.but(correction=_correction(trial))
        policy = trial.with_pick(self.neighbour_rules(space, select.rule), select.confidence).policy
        spread = intervals.spreads(cast(list[OfNumbers], trial.chunks), policy)
        rows, calibrates = trial.validation.examples, trial.validation.calibrates
        return intervals.calibrated(
            policy, spread, rows, calibrates, space.single_best.scale, self.task
        )

    @property
    def _least_share(self) -> float:
        """Return the share of an estimate that the corrections must leave.

        Corrections are added, so a low rate needs a limit to keep it from reaching 0.
        """
        return _LEAST_SHARE if isinstance(self.task.loss, Deviance) else 0


def _weights(method: Method, data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
    """Return the members' weights, and the positions of those that will run."""
    if (weights := data.weights) is None:
        held = data.validation.examples if data.validation else None
        weights = ensemble_weights(data.train, held, method.task, bool(method.settings.data.time))
    return weights, np.flatnonzero((weights > 0) | (not data.is_built_in))


def _rows_for_trees(method: Method, data: TrainingData) -> Examples | None:
    """Return the rows that judge the trees on the ensemble's residuals, if any are to be fitted.

    Trees on a sample find nothing that members of all rows have missed. And they would break an
    order that the members keep.
    """
    if not (method.settings.train.anchor and data.validation) or method.settings.data.is_ordered:
        return None
    if data.large and data.large.has_strong_members:
        return None
    log.info(f"Fitting trees to the ensemble's residuals on {len(data.train):,} rows")
    return data.validation.examples


def _without_hidden(data: TrainingData) -> Examples:
    """Return the train rows with the hidden features constant, so that no tree splits on them."""
    is_hidden = np.isin(np.arange(data.train.features.shape[1]), data.hidden)
    return replace(data.train, features=data.train.features * ~is_hidden)


def _residual(space: Space, network: int | None, rows: Examples) -> np.ndarray:
    """Return what the network missed, or without one the ensemble.

    Boosted trees have fitted the noise of a row's neighbours, which hides how alike those are.
    """
    if network is None:
        missed = space.residual(rows, space.expect(rows.features, rows.predictions, rows.fold))[
            :, 0
        ]
    else:
        missed = rows.residuals[:, network]
    return np.asarray(missed / space.single_best.scale)


def _blend_losses(near: OfNumbers, rule: NeighbourRule, rows: Examples) -> np.ndarray:
    """Return each row's loss at whichever share of the neighbours' correction does best."""
    start, end = (near.blend(rule, Policy(neighbour_share=share)) for share in (0, 1))
    tried = (near.loss(rows.label, start + share * (end - start)) for share in _TRIED_SHARES)
    return min(tried, key=lambda losses: float(rows.mean(losses)))


def _correction(trial: Trial) -> Correction:
    rows, loss = trial.validation.examples, cast(NumberLoss, trial.chunks[0].loss)
    return loss.correction(rows.label, trial.blends(trial.policy.blend), rows.weight)


class InformedForClasses(Method):
    """Define `informed` for classes. The encoder brings a class's rows together, and they vote.

    The encoder brings rows of a class together, and their votes are replayed.
    """

    sees_predictions = True
    rules = _RULES
    training_defaults = neighbour_learning.TRAINING_DEFAULTS

    def fit_space(self, data: TrainingData, checkpoint: Checkpoint | None = None) -> Learnt:
        train, single_best = data.train, self.task.single_best(data.reference)
        weights, shown = _weights(self, data)
        base_model = ClassBaseModel(weights, models=[], shown=shown)
        if held := _rows_for_trees(self, data):
            base_model = base_model.with_trees(_without_hidden(data), held, self.settings)
        space = neighbour_learning.untrained_space(self, train, single_best, base_model)
        if large_tables.learns_from_all_rows(self, data):
            return self._on_all_rows(data, space, checkpoint)
        targets = neighbour_learning.Targets(_labels, {"labels": EncoderSpec([0])})
        encoders = neighbour_learning.learn(self, data, space, targets, checkpoint)
        return self._best_space(data, space, encoders)

    def settle_policy(self, trial: Trial, space: Space) -> Policy:
        """Mix the votes with the ensemble, then settle the blend and choose the pick's rule."""
        select, trial = self.settings.select, trial.but(mix=_best_mix(trial, space))
        trial = trial.with_blend(self.neighbour_rules(space), select.confidence)
        return trial.with_pick(self.neighbour_rules(space, select.rule), select.confidence).policy

    def _on_all_rows(
        self, data: TrainingData, space: Space, checkpoint: Checkpoint | None
    ) -> Learnt:
        """Learn the space of a large table.

        Two classes are learnt from residuals, as a number is. A vote would mostly repeat what
        members of all rows already know.

        A vote would mostly repeat what members of all rows already know.
        """
        assert data.large
        if data.train.predictions.shape[2] > 2:
            return large_tables.learn_space(self, data, space, attrgetter("label"), checkpoint)
        space = replace(space, replays_probabilities=True)
        target = partial(_missed_probability, space, data.large.network)
        return large_tables.learn_space(self, data, space, target, checkpoint, SquaredError())

    def _best_space(self, data: TrainingData, space: Space, encoders: dict[str, Trained]) -> Learnt:
        """Keep the encoder whose blend has the least log loss on validation rows."""
        train, judged, losses = data.train, data.tuning[: neighbour_learning.JUDGED_ROWS], {}
        known = space.expect(train.features, train.predictions, train.fold)
        asked = space.expect(judged.features, judged.predictions)
        indexed = IndexedRows(train.errors, space.residual(train, known), train.weight)
        candidates = neighbour_learning.candidates(
            self, space, encoders, (train, known), (judged, asked)
        )
        for name, each in candidates.items():
            placed, loss = Placed(each.embedding, asked), LogLoss()
            near = OfClasses(
                judged.features, judged.predictions, placed, each.neighbours, indexed, loss
            )
            blend = near.blend(self.neighbour_rules(each.space)[0], Policy())
            losses[name] = float(judged.mean(loss(judged.label, blend)))
        best = candidates[min(losses, key=losses.__getitem__)]
        return best.space, best.facts | {"candidates": losses}


def _missed_probability(space: Space, network: int | None, rows: Examples) -> np.ndarray:
    """Work like `_residual`, for the probability of the second class."""
    if network is not None:
        return np.asarray(rows.label - rows.predictions[:, network, 1])
    return np.asarray(rows.label - space.expect(rows.features, rows.predictions, rows.fold)[:, 1])


def _labels(rows: Examples, is_train: bool) -> np.ndarray:
    return rows.label[:, None]


def _best_mix(trial: Trial, space: Space) -> ClassMix:
    """Fit the mix by log loss, whatever the run's loss, since that calibrates probabilities."""
    tunes, rows = ~trial.validation.calibrates, trial.validation.tuning
    base = np.vstack([near.placed.expected for near in trial.chunks])[tunes]
    chunks = cast(list[OfClasses], trial.chunks)
    voted = np.vstack([near.votes(trial.policy.widest, base.shape[1]) for near in chunks])[tunes]
    usual = np.array([0.5, 0.5, np.log(0.02), 0])

    def mix(point: np.ndarray) -> ClassMix:
        powers = {"base_power": point[0], "vote_power": point[1]}
        return ClassMix(**powers, prior=np.exp(point[2]), difference_weight=point[3])

    def loss(point: np.ndarray) -> float:
        pull = _PULL * np.square((point - usual) * [1, 1, 0.2, 0.2]).sum() / len(rows)
        return float(rows.mean(LogLoss()(rows.label, mix(point).of(base, voted))) + pull)

    differences = (0, _MOST_DIFFERENCE_WEIGHT * space.replays_probabilities)
    return mix(minimize(loss, usual, bounds=[(0, 2), (0, 2), (-9, 2), differences]).x)
