"""Choices made on validation rows: the space's weights, k, the rule, and the interval's width.

One half of those rows tunes and the other calibrates. Whether selection beats the single best
regressor at all is judged on both, since that test needs every row it can get.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from personas.config import Rule, SelectSettings, Settings, SpaceWeights
from personas.method import clusters
from personas.method.anchor import Anchor
from personas.method.cost_anchor import CostAnchor
from personas.method.encoder import Encoder
from personas.method.examples import Examples
from personas.method.familiar import remoteness
from personas.method.index import NeighbourIndex, Neighbours
from personas.method.noise import is_real
from personas.method.rules import Memory
from personas.method.selector import Ballot, Evidence, Policy, Selector
from personas.method.space import Space, View, candidate_weights, unweighted_space

# The first is preferred: on a small validation set, the bare minimum would often be a fluke.
_RULES: dict[str, tuple[Rule, ...]] = {
    "paper": ("vote", "mean_error", "weighted"),
    "route": ("weighted_replay", "replay", "weighted", "mean_error"),
    "informed": ("weighted_replay", "replay"),
    "costs": ("weighted_anchor", "weighted", "mean_error"),
}
COST_K = 32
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


def ballots(kind: str, ks: list[int], only: Rule | None = None) -> list[Ballot]:
    """The preferred one first: the widest, or for a table of costs the nearest to `COST_K`."""
    order = sorted(set(ks), key=lambda k: abs(k - COST_K) if kind == "costs" else -k)
    return [Ballot(rule=rule, k=k) for rule in ([only] if only else _RULES[kind]) for k in order]


def fit_space(
    view: View, encoder: Encoder, train: Examples, tuning: Examples, settings: Settings
) -> tuple[Space, SpaceWeights]:
    """Add the tree anchor to a trained encoder, and weigh the embedding's blocks."""
    anchor: Anchor | CostAnchor | None = None
    if settings.train.anchor and view.costs:
        anchor = CostAnchor.fit(train, view.baseline, settings.seed)
    elif settings.train.anchor and view.method != "paper":
        informed, rounds = view.method == "informed", settings.train.anchor_rounds
        anchor = Anchor.fit(train, view.baseline, informed, rounds, settings.seed)
    candidates = [settings.train.space] if settings.train.space else candidate_weights(view)
    space = unweighted_space(view, encoder, anchor, train)
    return _choose_space(space, candidates, train, tuning, max(settings.select.k))


def _choose_space(
    space: Space, candidates: list[SpaceWeights], train: Examples, tuning: Examples, k: int
) -> tuple[Space, SpaceWeights]:
    """The weights under which a replay does best, with a sample of train rows as neighbours."""
    train, tuning = train[:_SPACE_ROWS], tuning[:_SPACE_QUERIES]
    known, known_expected = space.blocks(train.features, train.predictions, train.fold)
    if len(candidates) == 1:
        return space.weighted(candidates[0], known), candidates[0]
    asked, expected = space.blocks(tuning.features, tuning.predictions)
    memory = Memory(train.errors, space.leftover(train, known_expected))
    ballot, policy = Ballot(rule="weighted_replay", k=k), Policy(standing=(0,), widest_k=k)

    def loss(weights: SpaceWeights) -> float:
        weighted = space.weighted(weights, known)
        embedding = weighted.join(asked)
        neighbours = NeighbourIndex.exact(weighted.join(known)).search(embedding, k)
        evidence = Evidence(
            tuning.features, embedding, expected, tuning.predictions, neighbours, memory
        )
        if space.view.method == "informed":
            return float(np.abs(evidence.blend(ballot, policy) - tuning.label).mean())
        return float(_picked(tuning.errors, evidence.pick(ballot, policy)).mean())

    best = min(candidates, key=loss)
    return space.weighted(best, known), best


def tune(
    selector: Selector,
    validation: Validation,
    settings: SelectSettings,
    train: Examples | None = None,
    seed: int = 0,
) -> Selector:
    """Finish an untuned selector. Personas are found among the `train` rows, if given."""
    examples = validation.examples
    chunks = list(selector.consult(examples.features, examples.predictions))
    policy = _policy(selector, chunks, validation, settings)
    picks = np.concatenate([evidence.pick(policy.pick, policy) for evidence in chunks])
    familiar = selector.familiar.learn(
        examples.features,
        np.concatenate([remoteness(evidence.neighbours) for evidence in chunks]),
        np.bincount(picks, minlength=len(policy.standing)) / len(picks),
    )
    personas = None
    if train is not None:
        profile = np.vstack([selector.profiles(evidence.neighbours) for evidence in chunks])
        personas = clusters.find_personas(
            _profiled(selector, train),
            clusters.Profiled(examples.features, profile, examples.errors),
            validation.block,
            selector.space.view.method == "informed",
            seed,
        )
    return replace(selector, policy=policy, familiar=familiar, personas=personas)


def _profiled(selector: Selector, train: Examples) -> clusters.Profiled:
    """A train row is its own nearest neighbour, which is left out."""
    placed = selector.space.place(train.features, train.predictions, train.fold)
    k = min(selector.policy.widest_k, clusters.NEIGHBOURS)
    near = selector.index.search(placed.embedding, k + 1)
    others = Neighbours(near.positions[:, 1:], near.distances[:, 1:])
    return clusters.Profiled(train.features, selector.profiles(others), train.errors)


def _policy(
    selector: Selector, chunks: list[Evidence], validation: Validation, settings: SelectSettings
) -> Policy:
    method, examples = selector.space.view.kind, validation.examples
    policy = selector.policy.model_copy(update={"coverage": settings.coverage})

    def pick_losses(ballot: Ballot | None) -> np.ndarray:
        picks = np.concatenate([evidence.pick(ballot, policy) for evidence in chunks])
        return _picked(examples.errors + policy.penalties, picks)

    def blend_misses(ballot: Ballot | None) -> np.ndarray:
        return examples.label - np.concatenate([chunk.blend(ballot, policy) for chunk in chunks])

    if method == "paper":  # as published: no safety net
        options = ballots(method, settings.k, settings.rule or "vote")
        pick = min(options, key=lambda ballot: pick_losses(ballot)[~validation.calibrates].mean())
        return policy.model_copy(update={"pick": pick})

    options = ballots(method, settings.k, settings.rule)
    decided: dict[str, object] = {"pick": _elect(options, pick_losses, validation, settings)}
    if method == "informed":
        options = ballots(method, settings.k)
        blend = _elect(options, lambda ballot: np.abs(blend_misses(ballot)), validation, settings)
        scale = selector.space.view.baseline.scale
        below, above = np.hstack([evidence.reach(policy, scale) for evidence in chunks])
        misses = blend_misses(blend)
        needed = np.where(misses > 0, misses / above, -misses / below)[validation.calibrates]
        decided |= {"blend": blend, "stretch": conformal_quantile(needed, settings.coverage)}
    return policy.model_copy(update=decided)


def conformal_quantile(scores: np.ndarray, coverage: float) -> float:
    """The score that a new row stays under with probability `coverage`."""
    rank = min(int(np.ceil((len(scores) + 1) * coverage)), len(scores))
    return float(np.sort(scores)[rank - 1])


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
