"""Share a cutoff among solvers: short tries first, then the pick, and perhaps a second solver.

The picked solver starts with all the time. Others get a slot where that would have lowered the
penalised runtime of the row's neighbours. A neighbour's timeout is solved by no slot.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from personas.config import TIMEOUT_PENALTY
from personas.neighbours.neighbourhoods import Neighbourhoods
from personas.neighbours.policy import Policy
from personas.neighbours.rules import NeighbourRule
from personas.routing.duels import Duels
from personas.tasks.examples import Examples

COLUMN_TYPE = pa.list_(pa.struct({"algorithm": pa.string(), "seconds": pa.float64()}))


_NEIGHBOURS = 32


@dataclass(frozen=True)
class Schedules:
    """Hold the solvers to run on each row, and for how long.

    Both arrays have the shape (rows, turns). A turn of no seconds is unused.
    """

    solvers: np.ndarray
    seconds: np.ndarray

    def runtimes(self, needed: np.ndarray, cutoff: float, spent: Any = 0) -> np.ndarray:
        """Return PAR10, given what each solver needs on each row and any time `spent` before."""
        own = np.take_along_axis(needed, self.solvers, axis=1)
        ends = self.seconds.cumsum(axis=1) - self.seconds + own
        solved = np.where((own <= self.seconds) & (own < cutoff) & (self.seconds > 0), ends, np.inf)
        total = solved.min(axis=1) + spent
        return np.where(total <= cutoff, total, TIMEOUT_PENALTY * cutoff)

    def named(self, names: Any) -> list[list[dict[str, Any]]]:
        return [
            [
                {"algorithm": names[at], "seconds": time}
                for at, time in zip(*row, strict=True)
                if time
            ]
            for row in zip(self.solvers.tolist(), self.seconds.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class Scheduler:
    """Divide each row's time among solvers. Times are shares of the cutoff."""

    cutoff: float
    duels: Duels
    rule: NeighbourRule
    duel_weight: float = 1  # what losing every duel adds to a solver's expected regret
    slots: tuple[float, ...] = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 1 / 3, 0.5)
    presolving: float = 0.1  # the longest slot that goes before the pick
    others: int = 3  # the most solvers beside the pick
    others_time: float = 0.5
    caution: float = 4  # a few neighbours understate what a long slot takes from the pick

    @classmethod
    def fit(cls, train: Examples, cutoff: float, seed: int) -> "Scheduler":
        return cls(cutoff, Duels.fit(train, seed), NeighbourRule(rule="weighted", k=_NEIGHBOURS))

    def ranking(self, near: Neighbourhoods, policy: Policy) -> np.ndarray:
        handicap = self.duel_weight * self.cutoff * self.duels.share_lost(near.features)
        handicap = handicap @ near.revision.mix if near.revision else handicap
        expected = near.expected_errors(policy.pick, policy) + policy.penalties
        return np.asarray((expected + handicap).argsort(axis=1, kind="stable"))

    def schedules(self, near: Neighbourhoods, ranking: np.ndarray) -> Schedules:
        """Return each row's schedule. `ranking` has the solvers that may run, the pick first."""
        nearest, weights = near.nearest(self.rule)
        known = near.indexed.errors[nearest] + np.asarray(near.indexed.labels)[nearest, None]
        needed = np.take_along_axis(known, ranking[:, None], axis=2) / self.cutoff
        shares = self._shares(needed, weights)
        turn = np.where(shares > self.presolving, 2, shares)
        shares[:, 0], turn[:, 0] = 1 - shares.sum(axis=1), 1
        order = turn.argsort(axis=1, kind="stable")
        solvers, shares = (np.take_along_axis(each, order, axis=1) for each in (ranking, shares))
        return Schedules(solvers, shares * self.cutoff)

    def _shares(self, needed: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Give out time greedily to all but the first solver.

        `needed` is by row, neighbour and solver.
        """
        shares, rows = np.zeros_like(needed[:, 0]), np.arange(len(needed))
        solved = np.full((*weights.shape, 1), float(TIMEOUT_PENALTY))  # when, by the slots so far
        slots = np.array([0, *self.slots])
        for _ in range(self.others):
            spent, costs = shares.sum(axis=1)[:, None, None], []
            for slot in slots:
                by_pick = _ending(needed[..., :1], spent + slot, 1 - spent - slot)
                ends = np.minimum(np.minimum(solved, _ending(needed, spent, slot)), by_pick)
                cost = (weights[:, None] @ ends)[:, 0] + self.caution * slot**2
                is_barred = (shares > 0) | (spent[:, 0] + slot > self.others_time)
                is_barred[:, 0] = True
                costs.append(np.where(is_barred & (slot > 0), np.inf, cost))
            place, solver = np.divmod(np.hstack(costs).argmin(axis=1), shares.shape[1])
            shares[rows, solver] += (added := slots[place])
            own = needed[rows, :, solver][..., None]
            solved = np.minimum(solved, _ending(own, spent, added[:, None, None]))
        return shares


def _ending(needed: np.ndarray, start: np.ndarray, slot: Any) -> np.ndarray:
    return np.where(needed < slot, start + needed, TIMEOUT_PENALTY)
