"""Revise a router from all of its late outcomes, with no regard to any earlier revision.

A new algorithm starts as a mix of those that it resembles. What that leaves of its outcomes, or the
router of a known algorithm's, moves its estimate as far as the evidence supports.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from personas.config import Settings
from personas.model.outcome_overlay import OutcomeOverlay
from personas.model.predictor import Predictor
from personas.model.selector import Selector
from personas.monitoring.outcomes import LateOutcomes, as_costs, price_ratios, usual_costs
from personas.neighbours.index import Neighbours
from personas.neighbours.revision import Basis, Revision
from personas.routing.budget import Budgeting
from personas.tasks.ridge import PENALTIES, RidgePath, tempered

FEWEST_OUTCOMES = 30  # with which an algorithm joins the pool

_LANDMARKS, _NEAR_LANDMARKS = 128, 8
_SAME_ROW = 1e-6  # of the squared distance to the farthest neighbour
_NOISE = 2  # standard errors, within which nothing has changed
_USUAL_PENALTY = 30


@dataclass(frozen=True)
class _Foreseen:
    """Hold what the trained router says of the late rows. Results are as costs."""

    embedding: np.ndarray
    level: np.ndarray  # the mean over the algorithms
    expected: np.ndarray
    known: np.ndarray  # each one's real result if the row was trained on, and else NaN


def revised(model: Predictor, late: LateOutcomes, settings: Settings) -> Predictor:
    """Return the model with these outcomes. An algorithm with too few stays out."""
    model = model.as_trained()
    trained, count = model.selector, len(model.pool.names)
    late = late.only((np.arange(len(late.names)) < count) | (late.counts >= FEWEST_OUTCOMES))
    if not len(late.features):
        return model
    added, before = tuple(late.names[count:]), trained.experience
    revision, worth = _revision(trained, late, settings)
    experience = replace(before, counts=np.pad(before.counts, (0, len(added))) + worth)
    budgeting = _budgeting(model, late) if trained.budgeting else None

    given = [settings.select.costs.get(name, 0) for name in added]
    prices = budgeting.mean_costs[count:] if budgeting else np.array(given)
    penalties = np.broadcast_to(trained.policy.penalties, count)
    penalties = np.r_[penalties, settings.select.cost_weight * prices]
    means = revision.extended(np.average(trained.indexed.errors, 0, trained.indexed.weight))
    ranking = np.argsort(means + penalties, kind="stable")
    policy = trained.policy.but(penalties=penalties.tolist(), overall_ranking=ranking.tolist())
    decision = trained.decision
    # Whatever training preferred to the pick knows nothing of these outcomes.
    if (added or revision.slopes.any() or decision.baseline) and not decision.is_forced:
        policy = policy.but(pick=budgeting.rule if budgeting else policy.for_offers)
        decision = replace(decision, serves="personas", baseline=None)
    parts = revision, experience, policy, decision, trained.novelty, budgeting
    return model.with_overlay(_with_usual(OutcomeOverlay(added, *parts), trained))


def _revision(
    trained: Selector, late: LateOutcomes, settings: Settings
) -> tuple[Revision, np.ndarray]:
    """Fit the revision. Also return how many rows each algorithm's outcomes are worth."""
    errors, count = trained.indexed.errors, trained.indexed.errors.shape[1]
    best = as_costs(np.asarray(trained.indexed.labels), settings)
    levels = (best + errors.mean(axis=1)).astype(np.float32)
    costs = as_costs(late.results, settings)
    costs = np.where(np.isinf(costs), usual_costs(trained, settings)[1], costs)  # a failed run
    seen = _foreseen(trained, late.features, levels)
    basis, inputs, to_slopes = _inputs(late.features, seen)

    beside = np.where(np.isnan(costs[:, :count]), seen.known, costs[:, :count])
    beside = np.where(np.isnan(beside), seen.expected, beside)
    misses = costs[:, :count] - seen.expected
    misses -= np.nan_to_num(misses.mean(axis=1, keepdims=True))  # a full row shows how hard it is
    mix, (bias, worth) = np.eye(count, len(late.names)), np.zeros((2, len(late.names)))
    slopes, experience = np.zeros((inputs.shape[1], len(bias))), trained.experience
    for at in np.flatnonzero(late.counts > 1):
        rows = ~np.isnan(costs[:, at])
        weight = tempered(late.chances[rows, at], late.weight[rows, at])
        worth[at] = weight.sum()
        if at < count:
            left, prior = misses[rows, at], experience.noise**2 / max(experience.counts[at], 1)
        else:
            mix[:, at], left = _resemblance(costs[rows, at], beside[rows], weight)
            prior = float(errors.mean(axis=0).var())
        bias[at] = _supported_mean(left, weight, prior, experience.noise)
        slopes[:, at] = _supported_slopes(inputs[rows], left, weight, is_new=at >= count)
    return Revision(mix, bias, basis, to_slopes @ slopes, levels), worth


def _foreseen(trained: Selector, features: np.ndarray, levels: np.ndarray) -> _Foreseen:
    parts, rule = [], trained.policy.for_offers
    for near in trained.look_up(features, None):
        positions, distances = near.neighbours.positions, near.neighbours.distances
        is_equal = distances[:, :2] <= _SAME_ROW * distances[:, -1:]
        is_trained = (is_equal[:, 0] & ~is_equal[:, -1])[:, None]
        own = trained.indexed.errors[positions[:, 0]]
        own = own - own.mean(axis=1, keepdims=True) + levels[positions[:, :1]]
        # A row must not foretell itself. Results that were filled in are not real ones.
        others = (
            np.where(is_trained, each[:, 1:], each[:, :-1]) for each in (positions, distances)
        )
        near = replace(near, neighbours=Neighbours(*others)) if positions.shape[1] > 1 else near
        known = np.where(is_trained & (trained.uneven_experience is None), own, np.nan)
        regrets, level = near.expected_errors(rule, trained.policy), near.level(levels)
        expected = regrets - regrets.mean(axis=1, keepdims=True) + level[:, None]
        parts.append((near.placed.embedding, level, expected, known))
    return _Foreseen(*map(np.concatenate, zip(*parts, strict=True)))


def _inputs(features: np.ndarray, seen: _Foreseen) -> tuple[Basis, np.ndarray, np.ndarray]:
    """Return the basis, its columns in blocks of equal variance, and the way back for slopes."""
    landmarks = seen.embedding[:: len(features) // _LANDMARKS + 1]
    distances = np.sort(cdist(landmarks, landmarks, "sqeuclidean"), axis=1)
    basis = Basis(landmarks, float(distances[:, : _NEAR_LANDMARKS + 1][:, -1].mean()) or 1)
    blocks = basis.blocks(features.astype(float), seen.embedding, seen.level)
    spreads = [np.full(each.shape[1], np.sqrt(each.var(axis=0).sum())) for each in blocks]
    columns, spread = np.hstack(blocks), np.concatenate(spreads)
    scale = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 1e-6)
    middle = columns.mean(axis=0)
    return basis, (columns - middle) * scale, np.vstack([np.diag(scale), -middle * scale])


def _resemblance(
    own: np.ndarray, others: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mix of the others that is most like it, and what that leaves of its results."""
    level = others.mean(axis=1)
    apart, above = others - level[:, None], own - level
    apart, above = (each - np.average(each, 0, weight) for each in (apart, above))
    path = RidgePath.of(apart, above, weight, float(apart.var(axis=0).sum()))
    mix = 1 / others.shape[1] + path.slopes[:, path.best]
    return mix, own - others @ mix


def _supported_mean(values: np.ndarray, weight: np.ndarray, prior: float, noise: float) -> float:
    """Shrink a mean towards 0, which was off by a variance of `prior`, unless it has moved."""
    mean = float(np.average(values, weights=weight))
    doubt = (weight @ np.square(values - mean) + noise**2) / weight.sum() ** 2
    prior += max(mean**2 - _NOISE**2 * (doubt + prior), 0)
    return float(mean * prior / ((prior + doubt) or 1))


def _supported_slopes(
    inputs: np.ndarray, values: np.ndarray, weight: np.ndarray, is_new: bool
) -> np.ndarray:
    """Return ridge slopes. The best penalty on rows left out must gain beyond the noise.

    Otherwise a known algorithm gets none. A new one surely has traits of its own, though a few
    hundred rows cannot prove it, so it gets the usual penalty.
    """
    inputs, values = (each - np.average(each, 0, weight) for each in (inputs, values))
    if len(values) < FEWEST_OUTCOMES:
        return np.zeros(inputs.shape[1])
    path = RidgePath.of(inputs, values, weight, float(inputs.var(axis=0).sum()))
    usual = PENALTIES.searchsorted(_USUAL_PENALTY)
    misses = path.misses[:, usual] if is_new else values
    gains = weight * (np.square(misses) - np.square(path.misses[:, path.best]))
    is_proven = gains.sum() > _NOISE * np.sqrt(len(gains)) * gains.std()
    return path.slopes[:, path.best] if is_proven else path.slopes[:, usual] * is_new


def _budgeting(model: Predictor, late: LateOutcomes) -> Budgeting:
    """Revise the model of costs by the late outcomes.

    A price that has changed beyond the noise is taken as it now is.
    """
    trained = model.selector.budgeting
    assert trained
    ratios, error = price_ratios(trained, late)
    factors = np.where(np.abs(ratios - 1) > _NOISE * error, ratios, 1)
    lengths = model.inputs.encoding.text_lengths
    added = Budgeting.fit(trained.rule, late.features, late.costs[:, len(ratios) :], lengths)
    return trained.revised(factors, added)


def _with_usual(overlay: OutcomeOverlay, trained: Selector) -> OutcomeOverlay:
    """Note anew what validation rows get, against which batches are measured."""
    assert trained.monitor
    selector, rows = overlay.on(trained), trained.monitor.features
    offers, picks = selector.offers(rows), selector.decide(rows, None).ranking[:, 0]
    shares = np.bincount(picks, minlength=offers.costs.shape[1]) / len(rows)
    usual_loss = float(offers.regrets[np.arange(len(rows)), picks].mean())
    return replace(
        overlay,
        novelty=overlay.novelty.model_copy(update={"pick_shares": tuple(shares.tolist())}),
        decision=replace(overlay.decision, usual_loss=usual_loss),
        budgeting=overlay.budgeting and replace(overlay.budgeting, usual=offers),
    )
