"""Revise a router from all of its late outcomes, with no regard to any earlier revision.

A new algorithm starts as a mix of those that it resembles. What that leaves of its outcomes, or the
router of a known algorithm's, moves its estimate as far as the evidence supports.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from personas.config import TIMEOUT_PENALTY, Settings
from personas.model.outcome_overlay import OutcomeOverlay
from personas.model.predictor import Predictor
from personas.model.selector import Selector
from personas.neighbours.index import Neighbours
from personas.neighbours.revision import Basis, Revision
from personas.routing.budget import Budgeting
from personas.routing.exploration import Experience
from personas.tasks.examples import is_wild
from personas.tasks.ridge import PENALTIES, RidgePath, tempered

FEWEST_OUTCOMES = 30  # with which an algorithm joins the pool

_LANDMARKS, _LANDMARKS_IN_REACH = 128, 8
_SAME_ROW = 1e-6  # of the squared distance to the farthest neighbour
_NOISE = 2  # standard errors, within which nothing has changed
_USUAL_PENALTY = 30
_WILD_PRICE = 20


@dataclass(frozen=True)
class LateOutcomes:
    """The last four are by row and algorithm, with NaN where there is none."""

    names: list[str]  # the trained algorithms first
    features: np.ndarray
    results: np.ndarray
    costs: np.ndarray
    chances: np.ndarray  # of a logged choice, or 1
    weight: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.asarray((~np.isnan(self.results)).sum(axis=0))

    def only(self, kept: np.ndarray) -> "LateOutcomes":
        """Keep the algorithms that this marks, and the rows that have an outcome of any."""
        rows = ~np.isnan(self.results[:, kept]).all(axis=1)
        parts = (
            each[rows][:, kept] for each in (self.results, self.costs, self.chances, self.weight)
        )
        return LateOutcomes(list(np.array(self.names, object)[kept]), self.features[rows], *parts)


@dataclass(frozen=True)
class _Foreseen:
    """Hold what the trained router says of the late rows. Results are as costs."""

    embedding: np.ndarray
    level: np.ndarray  # the mean over the algorithms
    expected: np.ndarray
    known: np.ndarray  # each one's real result if the row was trained on, and else NaN


def revised(model: Predictor, late: LateOutcomes, settings: Settings) -> Predictor:
    """Return the model with these outcomes. An algorithm with too few stays out."""
    model, count = model.as_trained(), len(model.as_trained().pool.names)
    late = late.only((np.arange(len(late.names)) < count) | (late.counts >= FEWEST_OUTCOMES))
    if not len(late.features):
        return model
    trained = model.selector
    revision, worth, varies = _revision(trained, late, settings)
    experience = trained.experience
    experience = Experience(
        np.pad(experience.counts, (0, len(worth) - count)) + worth, experience.noise
    )
    budgeting = _budgeting(model, late) if trained.budgeting else None
    prices = [settings.select.costs.get(name, 0) for name in late.names[count:]]
    added = settings.select.cost_weight * (
        budgeting.mean_costs[count:] if budgeting else np.array(prices)
    )
    penalties = np.r_[np.broadcast_to(trained.policy.penalties, count), added]
    means = np.average(trained.indexed.errors, 0, trained.indexed.weight)
    policy = trained.policy.but(
        penalties=penalties.tolist(),
        overall_ranking=np.argsort(revision.extended(means) + penalties, kind="stable").tolist(),
    )
    decision = trained.decision
    # What training found no better than the pick knows nothing of these outcomes.
    if (varies or decision.baseline) and not decision.is_forced:
        policy = policy.but(pick=budgeting.rule if budgeting else policy.for_offers)
        decision = replace(decision, serves="personas", baseline=None)
    names = tuple(late.names[count:])
    overlay = OutcomeOverlay(
        names, revision, experience, policy, decision, trained.novelty, budgeting
    )
    return model.with_overlay(_with_usual(overlay, trained))


def fault_in(late: LateOutcomes, model: Predictor, settings: Settings) -> str | None:
    """Tell what is wrong with a batch whose results or costs seem to be in other units."""
    trained, finite = model.as_trained().selector, np.isfinite(late.results)
    if (late.costs < 0).any():
        return "some of its costs are negative"
    best = np.asarray(trained.indexed.labels)
    worst = best + _sign(settings) * trained.indexed.errors.max(axis=1)
    low, high = np.quantile(np.r_[best, worst], [0.01, 0.99])
    wild = is_wild(late.results, (low, high)) & finite
    if settings.data.scores and (odd := wild.sum(axis=0) > 0.2 * finite.sum(axis=0)).any():
        name = late.names[odd.argmax()]
        return f"many scores of {name} lie far beyond those of training, {low:.3g} to {high:.3g}"
    if trained.budgeting:
        for name, factor in zip(
            late.names, _price_ratios(trained.budgeting, late)[0], strict=False
        ):
            if not 1 / _WILD_PRICE < factor < _WILD_PRICE:
                return f"{name} costs {factor:.3g} times what it did in training"
    return None


def _sign(settings: Settings) -> int:
    return -1 if settings.data.scores else 1


def _as_costs(results: np.ndarray, settings: Settings) -> np.ndarray:
    if cutoff := settings.data.cutoff:
        return np.where(results >= cutoff, TIMEOUT_PENALTY * cutoff, results)
    return _sign(settings) * results


def _revision(
    trained: Selector, late: LateOutcomes, settings: Settings
) -> tuple[Revision, np.ndarray, bool]:
    """Also return the rows that each algorithm's outcomes are worth, and whether picks may pay."""
    errors, count = trained.indexed.errors, trained.indexed.errors.shape[1]
    best = _as_costs(np.asarray(trained.indexed.labels), settings)
    levels = (best + errors.mean(axis=1)).astype(np.float32)
    costs = _as_costs(late.results, settings)
    costs = np.where(np.isinf(costs), (best + errors.max(axis=1)).max(), costs)  # a failed run
    seen = _foreseen(trained, late.features, levels)
    basis, inputs, to_slopes = _inputs(late.features, seen)

    beside = np.where(np.isnan(costs[:, :count]), seen.known, costs[:, :count])
    beside = np.where(np.isnan(beside), seen.expected, beside)
    misses = costs[:, :count] - seen.expected
    misses -= np.nan_to_num(misses.mean(axis=1, keepdims=True))  # a full row shows its own luck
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
    revision = Revision(mix, bias, basis, to_slopes @ slopes, levels)
    return revision, worth, bool(slopes.any()) or len(bias) > count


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
    basis = Basis(landmarks, float(distances[:, : _LANDMARKS_IN_REACH + 1][:, -1].mean()) or 1)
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


def _price_ratios(budgeting: Budgeting, late: LateOutcomes) -> tuple[np.ndarray, np.ndarray]:
    """Return what each trained algorithm cost over what was foreseen, and the error of that."""
    foreseen = budgeting.costs(late.features)
    paid = late.costs[:, : foreseen.shape[1]]
    foreseen, paid = np.where(np.isfinite(paid), [foreseen, paid], 0)
    total = foreseen.sum(axis=0)
    ratios = np.divide(paid.sum(axis=0), total, out=np.ones(len(total)), where=total > 0)
    error = np.linalg.norm(paid - ratios * foreseen, axis=0) / total.clip(1e-300)
    return ratios, np.where((foreseen > 0).sum(axis=0) < 5, np.inf, error)


def _budgeting(model: Predictor, late: LateOutcomes) -> Budgeting:
    """A price that has changed beyond the noise is taken as it now is."""
    trained = model.selector.budgeting
    assert trained
    ratios, error = _price_ratios(trained, late)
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
