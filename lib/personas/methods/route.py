"""Define `route`, which picks from the features alone, so that only one algorithm has to run.

1. A base model estimates from the features how each algorithm will err.
2. An encoder learns where algorithms err alike.
3. A new row's neighbours correct that estimate, and the least expected error is picked.
"""

import logging
from typing import cast

import numpy as np

from personas.base_models.costs import CostBaseModel, contrasts
from personas.base_models.numbers import NumberBaseModel
from personas.config import RuleName, SpaceWeights
from personas.embedding.batches import pack_pairs
from personas.embedding.progress import Checkpoint
from personas.embedding.training_data import TrainingData
from personas.methods import neighbour_learning, pair_learning, residuals
from personas.methods.method import Learnt, Method
from personas.methods.trial import Trial
from personas.neighbours.neighbourhoods import OfNumbers
from personas.neighbours.policy import Policy
from personas.neighbours.rules import Evidence, NeighbourRule
from personas.neighbours.space import EncoderInputs, Space, principal_axes
from personas.tasks.examples import Examples, SingleBest
from personas.tasks.losses import NumberLoss

log = logging.getLogger(__name__)

_PREFERRED_K = 32
_WATCHED_ROWS = 20_000
_SPARSE_BASE_SHARE = 0.85
_SHARE_DOUBT = 0.2  # how far from the usual share a table's best one is thought to lie


class Route(Method):
    """Define `route` for a number. Neighbours replay each algorithm's signed residual.

    Neighbours replay each algorithm's signed residual.
    """

    weighs_costs = True
    rules = ("softmax_replay", "weighted_replay", "replay", "weighted", "mean_error")
    training_defaults = neighbour_learning.TRAINING_DEFAULTS

    def fit_space(self, data: TrainingData, checkpoint: Checkpoint | None = None) -> Learnt:
        train, single_best = data.train, self.task.single_best(data.reference)
        given, base_model = self.settings.train, None
        if given.anchor:
            log.info(f"Fitting the base model on {len(train):,} rows")
            loss, seed = cast(NumberLoss, self.task.loss), self.settings.seed
            base_model = NumberBaseModel.fit(train, single_best, loss, given.anchor_rounds, seed)
        space = neighbour_learning.untrained_space(self, train, single_best, base_model)
        targets = residuals.targets(space, data)
        encoders = neighbour_learning.learn(self, data, space, targets, checkpoint)
        return residuals.best_space(self, data, space, encoders, judge=_pick_losses)

    def settle_policy(self, trial: Trial, space: Space) -> Policy:
        select = self.settings.select
        return trial.with_pick(self.neighbour_rules(space, select.rule), select.confidence).policy


def _pick_losses(near: OfNumbers, rule: NeighbourRule, rows: Examples) -> np.ndarray:
    return rows.errors_by(near.ranking(rule, Policy()))


class RouteByErrors(Method):
    """Define `route` for classes and performance tables. Neighbours average their errors.

    Neighbours average errors.
    """

    weighs_costs = True
    learns_from_pairs = True
    rules = ("weighted_anchor", "weighted", "mean_error")
    training_defaults = pair_learning.TRAINING_DEFAULTS | {"layers": [128, 128, 16]}

    def fit_space(self, data: TrainingData, checkpoint: Checkpoint | None = None) -> Learnt:
        """Train on the paper's pairs, with a head that predicts how the algorithms differ."""
        train, single_best = data.train, self.task.single_best(data.reference)
        inputs = EncoderInputs(single_best, sees_predictions=False).binned(train)

        def pack(rows: Examples) -> np.ndarray:
            targets = np.hstack(contrasts(rows.errors, single_best)) / 2
            return np.hstack([inputs.of(rows.features, None), targets], dtype=np.float32)

        # The validation loss has no pair term, so any pairing of the rows will do.
        watched = pack(data.tuning[:_WATCHED_ROWS])
        validation = pack_pairs(watched, np.roll(watched, 1, axis=0), np.ones(len(watched)))
        trained = pair_learning.learn(self, data, pack, validation, checkpoint)
        # With so few rows, whitening the axes would mostly blow up noise.
        axes = principal_axes(inputs.of(train.features, None))
        base_model = self.base_model(train, single_best)
        space = Space(self.task, inputs, trained.encoder, base_model, axes)
        weights = self.settings.train.space or SpaceWeights(features=1)
        facts = trained.facts() | {"space": weights.model_dump()}
        return pair_learning.scaled(space, weights, train), facts

    @property
    def ks(self) -> list[int]:
        nearest_first = sorted(set(self.settings.select.k), key=lambda k: abs(k - _PREFERRED_K))
        return super().ks if self.settings.data.text else nearest_first

    def neighbour_rules(self, space: Space, only: RuleName | None = None) -> list[NeighbourRule]:
        data, rules = self.settings.data, super().neighbour_rules(space, only)
        if data.absent != "not_run":
            return rules
        # Few neighbours have a result for any one algorithm, and the base model draws on every row.
        return [rule.model_copy(update={"base_share": _SPARSE_BASE_SHARE}) for rule in rules]

    def settle_policy(self, trial: Trial, space: Space) -> Policy:
        select, data = self.settings.select, self.settings.data
        rules = self.neighbour_rules(space, select.rule)
        if data.text and space.base_model and data.absent != "not_run":
            rules = [_weighed(rule, trial) for rule in rules]
        return trial.but(ranks_by=rules[0]).with_pick(rules, select.confidence).policy

    def base_model(self, train: Examples, single_best: SingleBest) -> CostBaseModel | None:
        if not self.settings.train.anchor:
            return None
        if self.settings.data.text:
            return CostBaseModel.fit_linear(train, single_best)
        return CostBaseModel.fit(train, single_best, self.settings.seed)


def _weighed(rule: NeighbourRule, trial: Trial) -> NeighbourRule:
    """Find the base model's share beside the neighbours, by least squares on how algorithms differ.

    On few rows it stays near the rule's own.
    """
    if rule.evidence is not Evidence.ERRORS_AND_BASE_MODEL:
        return rule

    def expected(share: float) -> np.ndarray:
        by = rule.model_copy(update={"base_share": share})
        return np.vstack([near.expected_errors(by, trial.policy) for near in trial.chunks])

    rows = trial.validation.examples
    miss, step = (
        each - each.mean(axis=1, keepdims=True)
        for each in (rows.errors - expected(rule.base_share), expected(1) - expected(0))
    )
    pulls, size = (miss * step).sum(axis=1), float(rows.mean(np.square(step).sum(axis=1))) or 1
    noise = rows.mean(np.square(pulls)) / len(rows) / size**2
    moved = rows.mean(pulls) / size * _SHARE_DOUBT**2 / (_SHARE_DOUBT**2 + noise)
    return rule.model_copy(update={"base_share": float(np.clip(rule.base_share + moved, 0, 1))})
