"""Fill a persona's card with its figures on test rows, and how it differs from the other rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from personas.segments.traits import Difference, Group
from personas.tasks.examples import SingleBest
from personas.tasks.significance import doubt
from personas.tasks.task import Task

_OF_A_DIFFERENCE = 0.995  # a high confidence, because several are tried
_MOST_NAMED = 3


@dataclass(frozen=True)
class Cards:
    groups: list[Group]
    names: list[str]
    usable: Sequence[int]  # the algorithms worth speaking of
    single_best: SingleBest
    task: Task
    periods: list[str]  # with --time, the start of each block's period

    def figures(self, persona: int, best: int) -> dict[str, Any]:
        """Return a persona's figures on the test rows. `best` was chosen without those."""
        own, single = self.groups[persona], self.single_best.best
        record = {"best_algorithm": self.names[best], "errors": {}, "confident": False}
        record |= {"differs": "", "holds": False, "by_period": {}}
        if not own.sizes.any():
            return record
        errors, by_block = own.errors, own.sums[:, 2:]

        def noise(other: int) -> float:
            return doubt(by_block[:, other] - by_block[:, best], own.sizes)

        # Where the single best leads, it must beat the runner-up.
        baseline = (
            next(int(at) for at in np.argsort(errors) if at != best) if best == single else single
        )
        unit = errors[single] or np.nan
        gain, half_width = 1 - errors[best] / unit, noise(single) / unit
        rest = Group(sum(each.sums for each in self.groups) - own.sums)
        found = [each for each in self._differences(own, rest) if each.strength >= 1]
        # That it differs from one other persona is enough, since the rest may lie on both sides.
        others = (each for each in self.groups if each is not own and each.sizes.any())
        holds = any(self._differences(own, each)[0].strength >= 1 for each in others)
        sentences = [self._sentence(each, own, rest) for each in found[:_MOST_NAMED]]
        if holds and not found:
            sentences = [f"It lies between the other personas, with {self._size(own, rest)}."]
        return record | {
            "errors": dict(zip(self.names, errors, strict=True)),
            "gain": gain,
            "gain_low": gain - half_width,
            "gain_high": gain + half_width,
            "confident": bool(errors[baseline] - errors[best] > noise(baseline)),
            "bias": -own.bias * self.single_best.scale if own.sums[:, 1].any() else np.nan,
            "differs": " ".join(sentences),
            "holds": holds or bool(found),
            "by_period": self._by_period(own.sizes, by_block[:, best]),
        }

    def _by_period(self, sizes: np.ndarray, errors: np.ndarray) -> dict[str, float]:
        """Return the mean error in each period, given sums by block."""
        own = {start: np.array(self.periods) == start for start in self.periods}
        return {
            at: errors[rows].sum() / size for at, rows in own.items() if (size := sizes[rows].sum())
        }

    def _differences(self, own: Group, other: Group) -> list[Difference]:
        return own.differences(other, self.single_best.best, self.usable, _OF_A_DIFFERENCE)

    def _sentence(self, found: Difference, own: Group, rest: Group) -> str:
        name, single = self.names[found.algorithm], self.names[self.single_best.best]
        if found.trait == "size":
            size = "larger" if found.amount > 0 else "smaller"
            return f"Errors are {size} here, with {self._size(own, rest)}."
        if found.trait == "bias":
            here, there = (self._bias(each) for each in (own, rest))
            return f"On average {single} predicts {here} here, and {there} elsewhere."
        other = rest.winner(self.usable) if found.trait == "winner" else self.single_best.best
        ours, theirs = (
            each.errors[found.algorithm] / (each.errors[other] or np.nan) for each in (own, rest)
        )
        verb = "wins" if found.trait == "winner" else "fails" if found.amount > 0 else "holds up"
        return (
            f"{name} {verb} here: its {self.task.heading} is {ours:.2f} times that of "
            f"{self.names[other]}, against {theirs:.2f} times elsewhere."
        )

    def _size(self, own: Group, rest: Group) -> str:
        here, there = (number(each.errors[self.single_best.best]) for each in (own, rest))
        name = self.names[self.single_best.best]
        return f"{name}'s {self.task.heading} at {here} against {there} elsewhere"

    def _bias(self, group: Group) -> str:
        side = "low" if group.bias > 0 else "high"
        return f"{number(abs(group.bias) * self.single_best.scale)} too {side}"


def number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"
