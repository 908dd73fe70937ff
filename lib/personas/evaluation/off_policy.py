"""Estimate from a log what another router would have achieved (Dudík et al., 2011).

A router that differs from the logging one is judged on the few rows where the two happened to
agree, and each of those counts many times over. Their own spread is then no guide: with none, the
estimate would seem certain. So the interval also allows for the agreements that might have been.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from personas.segments.cards import number
from personas.tasks.significance import CONFIDENCE, doubt

LOGGED, AT_ITS_COST = "logged", "at_logged_cost"

_UNMET_AGREEMENTS = 2
_FEWEST_OUTCOMES, _NAMED = 10, 3


@dataclass(frozen=True)
class Log:
    """Hold a router's logged results, from which another router's value is estimated.

    The first three are by row and algorithm. A result that was not logged is NaN.
    """

    results: np.ndarray
    guesses: np.ndarray
    chances: np.ndarray
    weight: np.ndarray
    block: np.ndarray

    def value(self, picks: np.ndarray | None) -> tuple[float, float, float]:
        """Return the mean result of these picks with its bounds, or with none the log's own."""
        value, low, high = self._bounded(*self._terms(picks))
        least, most = np.nanmin(self.results), np.nanmax(self.results)
        return (
            value,
            float(np.clip(low, least, value)),
            float(np.clip(high, value, max(most, value))),
        )

    def difference(
        self, picks: np.ndarray, others: np.ndarray | None
    ) -> tuple[float, float, float]:
        """Return how far their mean result lies above the others', with its bounds."""
        ours, theirs = self._terms(picks), self._terms(others)
        differs = np.ones(len(picks)) if others is None else picks != others
        values, counted = ours[0] - theirs[0], ours[1] - theirs[1]
        unknown = (ours[3] - theirs[3][::-1]) * differs
        return self._bounded(values, counted, (ours[2] + theirs[2]) * differs, unknown)

    def thin(self, picks: np.ndarray) -> pd.Series:
        """Return the picks' shares, for the algorithms that the log seldom ran where they go."""
        agrees = np.isfinite(self._at(self.results, picks))
        shares, outcomes = (np.bincount(picks, each) for each in (self._shares, agrees))
        return pd.Series(shares)[(outcomes < _FEWEST_OUTCOMES) & (shares > 0)]

    def never_tried(self, picks: np.ndarray) -> np.ndarray:
        """Mark the rows on which the logging router was certain to choose something else."""
        is_certain = (np.isfinite(self.results) & (self.chances >= 1)).any(axis=1)
        return np.asarray(is_certain & np.isnan(self._at(self.results, picks)))

    @property
    def _shares(self) -> np.ndarray:
        return np.asarray(self.weight / self.weight.sum())

    def _at(self, values: np.ndarray, picks: np.ndarray) -> np.ndarray:
        return np.asarray(values[np.arange(len(picks)), picks])

    def _terms(self, picks: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Return by row the estimate, how often its outcome counts, and whether it has none.

        Last is how far below and above its guess a row may lie, if the log could not have told.
        """
        if picks is None:
            none = np.zeros(len(self.weight))
            return np.nanmean(self.results, axis=1), none + 1, none, np.array([none, none])
        result, guess = self._at(self.results, picks), self._at(self.guesses, picks)
        counted = np.isfinite(result) / self._at(self.chances, picks)
        ends = np.array([[np.nanmin(self.results)], [np.nanmax(self.results)]])
        unknown = (ends - guess.clip(*ends)) * self.never_tried(picks)
        return (
            guess + counted * np.nan_to_num(result - guess),
            counted,
            1.0 * (counted == 0),
            unknown,
        )

    def _bounded(self, *terms: np.ndarray) -> tuple[float, float, float]:
        values, counted, unmet, unknown = terms
        shares, is_logged = self._shares, np.isfinite(self.results)
        block = np.unique(self.block, return_inverse=True)[1]
        seen = doubt(np.bincount(block, shares * values), np.bincount(block, shares))
        weights = 1 / self.chances[is_logged]
        rare = (weights**3).sum() / (weights**2).sum()  # the weight of a choice that is seldom made
        by_agreements = np.square(shares * counted).sum()
        by_agreements += _UNMET_AGREEMENTS * (rare * shares.mean()) ** 2
        by_rows = np.square(shares) @ (np.abs(counted) + rare * unmet)
        noise = np.square(self.results - self.guesses)[is_logged].mean()
        foreseen = stats.norm.ppf(CONFIDENCE) * np.sqrt(noise * min(by_agreements, by_rows))
        mean, half_width = shares @ values, np.maximum(seen, foreseen)
        below, above = unknown @ shares
        return float(mean), float(mean - half_width + below), float(mean + half_width + above)


def values(log: Log, routers: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Return each router's `value`, and how far that lies `above_logged`, with their bounds."""
    records = {name: (*log.value(own), *log.difference(own, None)) for name, own in routers.items()}
    records[LOGGED] = (*log.value(None), 0, 0, 0)
    columns = [name + end for name in ("value", "above_logged") for end in ("", "_low", "_high")]
    return pd.DataFrame(records.values(), list(records), columns)


def beside_the_log(found: pd.DataFrame, result: str) -> str:
    """Word the `values`. `result` is `score` or `cost`."""

    def figure(selector: str, name: str, sign: str = "") -> str:
        middle, low, high = found.loc[selector, [name, f"{name}_low", f"{name}_high"]]
        middle, low, high = (
            (sign if each > 0 else "") + number(each) for each in (middle, low, high)
        )
        return middle if low == "nan" else f"{middle} (95% interval: {low} to {high})"

    said = (
        f"Its mean {result} is {figure('estimate', 'value')}, and the logging router's is "
        f"{number(found.at[LOGGED, 'value'])}. The difference is "
        f"{figure('estimate', 'above_logged', '+')}"
    )
    if AT_ITS_COST in found.index:
        said += f", and at that router's cost {figure(AT_ITS_COST, 'above_logged', '+')}"
    return f"{said}."


def blind_spots(log: Log, picks: np.ndarray, names: Sequence[str]) -> str:
    """Say where the log cannot tell how the picks would do."""
    said = []
    if never := np.average(log.never_tried(picks), weights=log.weight):
        said.append(f"on {never:.1%} of the rows, where it was certain to choose otherwise")
    if (thin := log.thin(picks).sort_values(ascending=False)).sum() >= 0.01:
        listed = ", ".join(names[at] for at in thin.index[:_NAMED])
        said.append(
            f"for {listed}{' and others' * (len(thin) > _NAMED)}, with {thin.sum():.0%} of the "
            f"rows and under {_FEWEST_OUTCOMES} outcomes each among them"
        )
    return f" The log cannot tell how it does {', nor '.join(said)}." if said else ""
