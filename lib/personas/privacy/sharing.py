"""Make a model that holds nothing of fewer than five rows, and measure what that costs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from personas.features.encoding import level_codes
from personas.features.rows import Rows
from personas.ingest.levels import is_masked
from personas.model.overlay import Overlay
from personas.model.predictor import Predictor, Served, estimates
from personas.model.selector import Selector
from personas.neighbours import intervals
from personas.neighbours.neighbourhoods import Neighbourhoods, OfNumbers
from personas.privacy import columns
from personas.privacy.fitted_parts import Clearing
from personas.privacy.pooling import pooled
from personas.tasks.losses import aims_at_mean, quantiles
from personas.tasks.task import Classification


@dataclass(frozen=True)
class HeldOut(Rows):
    """Hold some validation rows of a model, as it encodes them."""

    errors: np.ndarray | None  # each algorithm's, in a performance table


@dataclass(frozen=True)
class Cost:
    """Hold the mean loss on so many held-out rows, with the model's own rows and without."""

    rows: int
    exact: float
    shared: float


@dataclass(frozen=True)
class Sharing:
    """Hold what is needed to clear one model."""

    own_members: Collection[str]  # the user's, which are left as they are
    rows: np.ndarray  # a sample of the features that it learnt from
    texts: Mapping[str, Sequence[str]]  # and of each column of text
    as_arrays: Callable[[Any], Any] = lambda same: same  # converts a pickled built-in member

    def shareable(self, model: Predictor, held: HeldOut | None) -> tuple[Predictor, Cost | None]:
        """Return the model cleared of single rows.

        The same is done to the model as it was measured, which has not seen the `held` rows. They
        then show the cost, and how far the calibration has to move.
        """
        shared = self._cleared(model)
        if held is None:
            return shared, None
        shared = _with_same_total(shared, model, held)
        measured = model.as_measured()
        unseen = replace(held, features=_with_rare_levels_unseen(held.features, model))
        has_learnt_more = model.measured or model.overlay  # or else it is the measured model
        cleared = self._cleared(measured) if has_learnt_more else shared
        before, after = _Tried.of(measured, held), _Tried.of(cleared, unseen)
        cost = Cost(len(held.label), before.loss, after.loss)
        return _changed(shared, lambda selector: _recalibrated(selector, before, after)), cost

    def _cleared(self, model: Predictor) -> Predictor:
        encoding, weight = model.inputs.encoding, model.selector.indexed.weight
        heaviest = 1 if weight is None else weight.max() / weight.mean()
        clear = Clearing(encoding, self.rows, heaviest, self.as_arrays)
        labels, model = model.selector.indexed.labels, pooled(model)

        def without_rows(selector: Selector) -> Selector:
            policy = selector.policy
            return replace(
                selector,
                space=replace(selector.space, base_model=clear(selector.space.base_model)),
                decision=replace(selector.decision, baseline=clear(selector.decision.baseline)),
                scheduler=clear(selector.scheduler),
                policy=policy.but(horizon=policy.horizon and policy.horizon.rounded()),
                novelty=selector.novelty.without_extremes(labels),
            )

        overlay, model = model.overlay, _changed(model, without_rows).as_trained()
        members = {
            name: clear.of_own(member) if name in self.own_members else clear(member)
            for name, member in model.pool.models.items()
        }
        inputs = {"encoding": columns.shareable(encoding, self.rows, self.texts)}
        model = replace(
            model,
            inputs=model.inputs.model_copy(update=inputs),
            pool=replace(model.pool, models=members),
            measured=None,
        )
        if isinstance(overlay, Overlay):
            overlay = replace(overlay, corrector=clear(overlay.corrector))
        return _following(model, overlay)


def _with_same_total(shared: Predictor, model: Predictor, held: HeldOut) -> Predictor:
    """Give a blend that aims at the mean the total that it had before it was cleared.

    The leaves that pruning drops are often those of rare, high labels, so the total would fall.
    """
    selector = model.selector
    if not (selector.decision.serves == "blend" and aims_at_mean(selector.space.task.loss)):
        return shared
    answers = [estimates(each.serve(held.features, held.raw)) for each in (model, shared)]
    means = np.ma.average(np.ma.masked_invalid(answers), axis=1, weights=held.weight)
    return _changed(shared, lambda own: own.balanced(*means))


def _changed(model: Predictor, change: Callable[[Selector], Selector]) -> Predictor:
    """Change the selector of a pooled model."""
    trained = model.as_trained()
    return _following(replace(trained, selector=change(trained.selector)), model.overlay)


def _following(trained: Predictor, overlay: Any) -> Predictor:
    """Add an overlay whose rows have been pooled. It must not bring back what has changed since."""
    selector, decision = trained.selector, trained.selector.decision
    if isinstance(overlay, Overlay):
        calibration = {"least_probability": decision.least_probability, "policy": selector.policy}
        overlay = replace(overlay, **calibration, loss_factor=decision.loss_factor)  # type: ignore[arg-type]
    elif overlay and overlay.decision.baseline:
        overlay = replace(overlay, decision=replace(overlay.decision, baseline=decision.baseline))
    return trained.with_overlay(overlay and replace(overlay, novelty=selector.novelty))


def _with_rare_levels_unseen(features: np.ndarray, model: Predictor) -> np.ndarray:
    """Code the rows as the export will, which knows no level of under five rows."""
    features, encoding = features.copy(), model.inputs.encoding
    for at, count in encoding.blocks.categories.items():
        is_rare = np.array([False, *map(is_masked, encoding.features[at].levels), True])
        features[is_rare[level_codes(features[:, at], count)], at] = min(count, 1)
    return features


@dataclass(frozen=True)
class _Tried:
    """Hold what a model says of the held-out rows."""

    selector: Selector
    held: HeldOut
    chunks: list[tuple[Neighbourhoods, Served]]

    @classmethod
    def of(cls, model: Predictor, held: HeldOut) -> "_Tried":
        return cls(model.selector, held, list(model.uncorrected(held.features, held.raw)))

    @property
    def estimate(self) -> np.ndarray:
        return estimates([served for _, served in self.chunks])

    @property
    def loss(self) -> float:
        if self.held.errors is None:
            return self._mean(self.selector.space.task.loss(self.held.label, self.estimate))
        chosen = np.concatenate([np.asarray(served.source) for _, served in self.chunks])
        return self._mean(self.held.errors[np.arange(len(chosen)), chosen])

    @property
    def optimism(self) -> float:
        """Return the real loss as a multiple of the expected one."""
        expected = self._mean(np.concatenate([served.expected_loss for _, served in self.chunks]))
        return self.loss / expected if expected and self.loss else 1

    @property
    def remoteness(self) -> np.ndarray:
        novelty = self.selector.novelty
        return np.concatenate([novelty.remoteness(near.neighbours) for near, _ in self.chunks])

    @property
    def interval_factor(self) -> float:
        """Return the factor at which the interval would cover these rows as asked."""
        policy, chunks = self.selector.policy, [cast(OfNumbers, near) for near, _ in self.chunks]
        floor = policy.least_spread * self.selector.space.single_best.scale
        needed = intervals.needed_factor(intervals.spreads(chunks, policy), self.held.label, floor)
        # The mean of several levels, since one alone is noisy on few rows.
        levels = 1 - (1 - policy.coverage) * np.linspace(0.5, 1.5, 11).clip(
            max=1 / (1 - policy.coverage)
        )
        shares = self.held.weight / self.held.weight.sum()
        return float(np.nanmean(quantiles(needed[None], shares[None], levels.tolist())))

    def _mean(self, values: np.ndarray) -> float:
        return float(np.ma.average(np.ma.masked_invalid(values), weights=self.held.weight))


def _recalibrated(selector: Selector, before: _Tried, after: _Tried) -> Selector:
    """Move the calibration as far as pooling has moved what it measures on the held-out rows."""
    policy = selector.policy
    decision = selector.decision
    novelty = selector.novelty
    task = selector.space.task
    decision = replace(
        decision, loss_factor=decision.loss_factor * after.optimism / before.optimism
    )
    if isinstance(task, Classification):
        bars = np.broadcast_to(decision.least_probability, len(task.classes))
        moved = map(_at_the_same_rank, bars, before.estimate.T, after.estimate.T)
        decision = replace(decision, least_probability=np.array(list(moved)) * (bars > 0))
    elif selector.space.inputs.sees_predictions and before.interval_factor:
        factor = policy.interval_factor * after.interval_factor / before.interval_factor
        policy = policy.but(interval_factor=factor)
    usual = {
        "mean": float(after.remoteness.mean()) or 1,
        "limit": _at_the_same_rank(novelty.limit, before.remoteness, after.remoteness),
    }
    return replace(
        selector, policy=policy, decision=decision, novelty=novelty.model_copy(update=usual)
    )


def _at_the_same_rank(value: float, before: np.ndarray, after: np.ndarray) -> float:
    """Return what has as many of `after` below it as `value` has of `before`."""
    return float(np.quantile(after, np.mean(before < value)))
