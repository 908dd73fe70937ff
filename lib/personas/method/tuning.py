"""Choices made on validation rows: the space's weights, k, the rule, and the interval's width.

One half of those rows tunes and the other calibrates. Whether selection beats the single best
regressor at all is judged on both, since that test needs every row it can get.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from personas.config import Method, Rule, SelectSettings, SpaceWeights
from personas.method.examples import Examples
from personas.method.index import NeighbourIndex
from personas.method.rules import Memory
from personas.method.selector import Ballot, Evidence, Policy, Selector
from personas.method.space import Space

# The first is preferred: on a small validation set, the bare minimum would often be a fluke.
RULES: dict[Method, tuple[Rule, ...]] = {
    "paper": ("vote", "mean_error", "weighted"),
    "route": ("weighted_replay", "replay", "weighted", "mean_error"),
    "informed": ("weighted_replay", "replay"),
}
_SPACE_QUERIES = 5_000
_SPACE_ROWS = 100_000


@dataclass(frozen=True)
class Validation:
    examples: Examples
    block: np.ndarray
    calibrates: np.ndarray

    @property
    def tuning(self) -> Examples:
        return self.examples[~self.calibrates]


def ballots(rules: tuple[Rule, ...], ks: list[int]) -> list[Ballot]:
    return [Ballot(rule=rule, k=k) for rule in rules for k in sorted(set(ks), reverse=True)]


def choose_space(
    space: Space, candidates: list[SpaceWeights], train: Examples, tuning: Examples, k: int
) -> tuple[Space, SpaceWeights]:
    """The weights under which a replay does best, with a sample of train rows as neighbours."""
    train, tuning = train[:_SPACE_ROWS], tuning[:_SPACE_QUERIES]
    known, known_expected = space.blocks(train.features, train.predictions, train.fold)
    if len(candidates) == 1:
        return space.weighted(candidates[0], known), candidates[0]
    asked, expected = space.blocks(tuning.features, tuning.predictions)
    memory = Memory(train.errors, space.leftover(train, known_expected))
    ballot, policy = Ballot(rule="weighted_replay", k=k), Policy(fallback=0, widest_k=k)

    def loss(weights: SpaceWeights) -> float:
        weighted = space.weighted(weights, known)
        embedding = weighted.join(asked)
        neighbours = NeighbourIndex.exact(weighted.join(known)).search(embedding, k)
        evidence = Evidence(embedding, expected, tuning.predictions, neighbours, memory)
        if space.view.method == "informed":
            return float(np.abs(evidence.blend(ballot, policy) - tuning.label).mean())
        return float(_picked(tuning.errors, evidence.pick(ballot, policy)).mean())

    best = min(candidates, key=loss)
    return space.weighted(best, known), best


def tune(selector: Selector, validation: Validation, settings: SelectSettings) -> Selector:
    """`selector` comes with its policy's fallback and penalties, and gets the rest."""
    method, policy, examples = selector.space.view.method, selector.policy, validation.examples
    chunks = list(selector.consult(examples.features, examples.predictions))

    def pick_losses(ballot: Ballot | None) -> np.ndarray:
        picks = np.concatenate([evidence.pick(ballot, policy) for evidence in chunks])
        return _picked(examples.errors + policy.penalties, picks)

    def blend_misses(ballot: Ballot | None) -> np.ndarray:
        return examples.label - np.concatenate([chunk.blend(ballot, policy) for chunk in chunks])

    if method == "paper":  # as published: no safety net
        options = ballots((settings.rule or "vote",), settings.k)
        pick = min(options, key=lambda ballot: pick_losses(ballot)[~validation.calibrates].mean())
        return replace(selector, policy=policy.model_copy(update={"pick": pick}))

    options = ballots((settings.rule,) if settings.rule else RULES[method], settings.k)
    decided: dict[str, object] = {"pick": _elect(options, pick_losses, validation, settings)}
    if method == "informed":
        options = ballots(RULES[method], settings.k)
        blend = _elect(options, lambda ballot: np.abs(blend_misses(ballot)), validation, settings)
        scale = selector.space.view.baseline.scale
        below, above = np.hstack([evidence.reach(policy, scale) for evidence in chunks])
        misses = blend_misses(blend)
        needed = np.where(misses > 0, misses / above, -misses / below)[validation.calibrates]
        decided |= {"blend": blend, "stretch": conformal_quantile(needed, settings.coverage)}
    return replace(selector, policy=policy.model_copy(update=decided))


def conformal_quantile(scores: np.ndarray, coverage: float) -> float:
    """The score that a new row stays under with probability `coverage`."""
    rank = min(int(np.ceil((len(scores) + 1) * coverage)), len(scores))
    return float(np.sort(scores)[rank - 1])


def is_real(gains: np.ndarray, block: np.ndarray, confidence: float) -> bool:
    """Whether the mean gain is above 0 beyond its noise. Rows of a block count as one draw."""
    _, position = np.unique(block, return_inverse=True)
    deviations = np.bincount(position, gains - gains.mean())
    if len(deviations) < 2:
        return False
    variance = np.square(deviations).sum() * len(deviations) / (len(deviations) - 1)
    # Student's t, because a forward split may leave only two or three periods.
    return bool(gains.sum() > stats.t.ppf(confidence, len(deviations) - 1) * np.sqrt(variance))


def _elect(
    options: list[Ballot],
    losses_of: Callable[[Ballot | None], np.ndarray],
    validation: Validation,
    settings: SelectSettings,
) -> Ballot | None:
    losses, tunes = {ballot: losses_of(ballot) for ballot in options}, ~validation.calibrates
    best = min(options, key=lambda ballot: losses[ballot][tunes].mean())
    lead = (losses[options[0]] - losses[best])[tunes]
    elected = best if is_real(lead, validation.block[tunes], settings.confidence) else options[0]
    gains = losses_of(None) - losses[elected]
    return elected if is_real(gains, validation.block, settings.confidence) else None


def _picked(errors: np.ndarray, picks: np.ndarray) -> np.ndarray:
    return errors[np.arange(len(picks)), picks]
