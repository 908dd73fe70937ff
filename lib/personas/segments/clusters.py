"""Find the personas: groups of rows that call for different actions.

Neighbours in the embedding show how the algorithms fare round each row. A small tree cuts the rows
where that changes most, so that every group can be told by the table's own columns. Rows that the
tree never saw then decide which groups really differ, and the others are merged.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import ks_2samp
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor

from personas.features.level_orders import in_order, level_orders
from personas.neighbours.index import Neighbours
from personas.pool.forest import Forest
from personas.segments.leaves import Leaves
from personas.segments.personas import Personas, Profiler
from personas.segments.traits import Group
from personas.tasks.examples import Examples, SingleBest
from personas.tasks.task import Task

if TYPE_CHECKING:
    from personas.model.selector import Selector

_NEIGHBOURS = 64
_CUSHION = 0.1  # of the single best's error
_DEPTH, _LEAST_SHARE = 3, 0.05
_MOST_PERSONAS = 6
_MOST_SHIFT = 0.3
_NEAR_THE_BEST = 1.05  # of its error, for an algorithm that someone might use in its place
_SIZE_WEIGHT, _BIAS_WEIGHT = 0.35, 0.25  # in a profile, beside each algorithm's nearness
_CONFIDENCE = 0.9998  # high, because many pairs of groups and many traits are put to the test


@dataclass(frozen=True)
class Embedded:
    rows: Examples
    embedding: np.ndarray


def find_personas(
    selector: "Selector",
    train: Examples,
    validation: Examples,
    columns: list[int],
    wanted: np.ndarray,
    seed: int,
    large: dict[int, int] | None = None,
) -> Personas:
    """Find the personas.

    `columns` are the features that a reader can make sense of.

    `wanted` marks the algorithms that someone might use, however they fare in any one group.
    `large` has the number of levels of each category that is to be cut into sets.
    """
    space, half = selector.space, len(train) // 2
    embedding = space.place(train.features, train.predictions, train.fold).embedding
    profiles = _profiler(selector, Embedded(train[:half], embedding[:half]))
    asked = space.place(validation.features, validation.predictions).embedding
    held = Embedded(train[half:].joined(validation), np.vstack([embedding[half:], asked]))
    known = Embedded(train, embedding)

    steady = [at for at in columns if _is_steady(train.features[:, at], validation.features[:, at])]
    wanted = wanted | (train.mean(train.errors) <= _NEAR_THE_BEST * train.mean(train.errors).min())
    wanted[space.single_best.best] = True
    if steady and not wanted.all():
        leaves = by_columns(
            train.features[:half], profiles(np.arange(len(wanted))), steady, seed, large
        )
        groups = _sums(leaves, known, space.task, space.single_best)
        wanted[[each.errors.argmin() for each in groups]] = True
    usable = np.flatnonzero(wanted)

    def merged(groups: Personas) -> Personas:
        groups = replace(groups, usable=tuple(usable.tolist()))
        groups = merge_alike(groups, known, held, space.task, space.single_best)
        return confirmed(groups, Embedded(validation, asked), space.single_best)

    found = None
    if steady:
        found = merged(by_columns(train.features[:half], profiles(usable), steady, seed, large))
    if found and (len(found.best) > 1 or 2 * len(columns) > train.features.shape[1]):
        return found
    # The columns say nothing, and most of the features are text or arrays.
    count = min(2**_DEPTH, len(np.unique(embedding[:half], axis=0)))
    centres = KMeans(count, n_init=2, random_state=seed).fit(embedding[:half]).cluster_centers_
    return merged(Personas(None, centres, np.zeros(count, int)))


def _is_steady(known: np.ndarray, later: np.ndarray) -> bool:
    """Tell whether a column's later values are spread as its known ones.

    Forward in time, a date or a slow column would cut out groups that never come again.
    """
    return bool(ks_2samp(known, later, method="asymp").statistic < _MOST_SHIFT)


def _profiler(selector: "Selector", train: Embedded) -> Callable[[np.ndarray], np.ndarray]:
    """Return a way to profile the rows by the algorithms at some positions.

    A row's own errors count as much as its neighbours', which need not share their cause.
    """
    space, rows, indexed = selector.space, train.rows, selector.indexed.errors
    best, k = space.single_best.best, min(_NEIGHBOURS, max(len(indexed) // 20, 3))
    profiler = Profiler(k, _CUSHION * (rows.errors[:, best].mean() or 1))
    near = selector.index.search(train.embedding, k + 1)
    others = Neighbours(near.positions[:, 1:], near.distances[:, 1:])  # each also finds itself
    both = profiler.mean_errors(others, indexed), rows.errors
    size = sum(np.log(each[:, best] + 3 * profiler.cushion) for each in both)
    bias = np.tanh(space.task.shortfall(rows, best) / space.single_best.scale / 2)

    def profiles(usable: np.ndarray) -> np.ndarray:
        nearness = sum(profiler.of(each[:, usable]) for each in both)
        return np.column_stack([nearness / 2, _SIZE_WEIGHT * size / 2, _BIAS_WEIGHT * bias])

    return profiles


def by_columns(
    features: np.ndarray,
    profiles: np.ndarray,
    columns: list[int],
    seed: int,
    large: dict[int, int] | None = None,
) -> Personas:
    """Make one group for each leaf of the tree."""
    shape = {"max_depth": _DEPTH, "min_samples_leaf": _LEAST_SHARE}
    tree = RandomForestRegressor(1, bootstrap=False, random_state=seed, **shape)
    orders = level_orders(features, profiles, large or {})
    stored = Forest.of(tree.fit(in_order(features, orders)[:, columns], profiles))
    leaves = np.eye(len(stored.leaves))
    stored = replace(stored, feature=np.array(columns, np.int32)[stored.feature], leaves=leaves)
    return Personas(None, leaves, np.zeros(len(leaves), int), stored, level_orders=orders)


def merge_alike(
    groups: Personas, train: Embedded, held: Embedded, task: Task, single_best: SingleBest
) -> Personas:
    """Join the two most alike, until every two differ on the `held` rows."""
    count, usable = len(groups.centres), groups.usable or range(held.rows.errors.shape[1])
    known, judged = (_sums(groups, each, task, single_best) for each in (train, held))
    members: dict[tuple[int, ...], Group] = {(at,): judged[at] for at in range(count)}

    def contrast(pair: tuple[tuple[int, ...], ...]) -> float:
        one, other = (members[each] for each in pair)
        found = one.differences(other, single_best.best, usable, _CONFIDENCE)
        return found[0].strength if found else 0

    while len(members) > 1:
        one, other = pair = min(combinations(members, 2), key=contrast)
        if contrast(pair) >= 1 and len(members) <= _MOST_PERSONAS:
            break
        members[one + other] = members.pop(one) + members.pop(other)

    def total(own: tuple[int, ...]) -> Group:
        return Group(np.sum([known[at].sums for at in own], axis=0))

    def size(own: tuple[int, ...]) -> float:
        return float(total(own).sizes.sum())

    parts, owners = list(members), np.empty(count, int)
    if groups.from_features:
        parts = _with_one_rule_each(parts, groups.leaves(train.rows.features), size)
    for persona, own in enumerate(parts := sorted(parts, key=size, reverse=True)):
        owners[list(own)] = persona
    best = [total(own).winner(usable) if size(own) else single_best.best for own in parts]
    return replace(groups, owners=owners, best=np.array(best))


def _with_one_rule_each(
    groups: list[tuple[int, ...]], leaves: Leaves, size: Callable[[tuple[int, ...]], float]
) -> list[tuple[int, ...]]:
    """Give every group but one a single rule.

    The largest group that no single rule describes becomes "all other rows". Any other such group
    is split.
    """
    plain = [own for own in groups if leaves.has_rule(own)]
    if not (tangled := [own for own in groups if own not in plain]):
        return groups
    rest, *others = sorted(tangled, key=size, reverse=True)
    parts = [part for own in others for part in leaves.as_rules(own)]
    plain += sorted(parts, key=size, reverse=True)
    return [*plain[: _MOST_PERSONAS - 1], sum(plain[_MOST_PERSONAS - 1 :], rest)]


def confirmed(personas: Personas, validation: Embedded, single_best: SingleBest) -> Personas:
    """Replace a persona's winner by the single best, where that is better on validation rows.

    Train rows were predicted by the folds' models, which need not rank as the served ones do.
    """
    rows, errors = validation.rows, validation.rows.errors
    persona = personas.of(rows.features, validation.embedding)
    behind = errors[np.arange(len(rows)), personas.best[persona]] - errors[:, single_best.best]
    loses = np.bincount(persona, behind * rows.weight, len(personas.best)) > 0
    return replace(personas, best=np.where(loses, single_best.best, personas.best))


def _sums(groups: Personas, embedded: Embedded, task: Task, single_best: SingleBest) -> list[Group]:
    rows, group = embedded.rows, groups.of(embedded.rows.features, embedded.embedding)
    blocks, block = np.unique(rows.block, return_inverse=True)
    shortfall = task.shortfall(rows, single_best.best) / single_best.scale
    values = np.column_stack([np.ones(len(rows)), shortfall, rows.errors])
    sums = np.zeros((len(groups.centres), len(blocks), values.shape[1]))
    np.add.at(sums, (group, block), values * rows.weight[:, None])
    return list(map(Group, sums))
