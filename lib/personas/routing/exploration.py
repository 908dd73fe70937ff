"""Send some rows to another algorithm than the best, where that teaches most.

An algorithm's interest on a row grows with the doubt about it, and falls with how far behind it
seems. That is inverse gap weighting (Foster and Rakhlin, 2020), so every algorithm keeps a chance.
"""

from dataclasses import dataclass, replace

import numpy as np

from personas.routing.budget import Offers

_EVEN = 0.25  # of the share, which is spread over the rows alike
_MOST = 0.9  # of one row's chance to be explored
_KINDS = 30  # of row, among which an algorithm's outcomes are taken to divide


@dataclass(frozen=True)
class Experience:
    """Hold how much is known of each algorithm."""

    counts: np.ndarray  # the rows that its results are worth
    noise: float  # of one result

    @property
    def doubt(self) -> np.ndarray:
        return np.asarray((self.noise or 1) / np.sqrt(1 + self.counts / _KINDS))


@dataclass(frozen=True)
class Exploration:
    share: float
    doubt: np.ndarray  # by algorithm
    headroom: float = np.inf  # the most that a row may cost beyond its cheapest algorithm
    scale: float = 0  # turns a row's interest into its chance to be explored

    def scaled(self, offers: Offers, rate: float) -> "Exploration":
        """Find the scale at which these rows are explored in the asked share."""
        interest = self._row_interest(offers, rate)
        scaled = replace(self, scale=self.share / (interest.mean() or 1))
        for _ in range(8):
            beyond_even = scaled._row_chance(interest).mean() - _EVEN * self.share
            factor = (1 - _EVEN) * self.share / beyond_even if beyond_even > 0 else 1
            scaled = replace(scaled, scale=scaled.scale * factor)
        return scaled

    def chances(self, offers: Offers, rate: float, usual: np.ndarray) -> np.ndarray:
        """Return each algorithm's chance on each row, which would otherwise get the `usual` one."""
        interest, rows = self._interest(offers, rate), np.arange(len(usual))
        interest[rows, usual] = 0
        total = interest.sum(axis=1, keepdims=True)
        explored = self._row_chance(self._row_interest(offers, rate))[:, None]
        chances = explored * interest / np.where(total > 0, total, 1)
        chances[rows, usual] = 1 - chances.sum(axis=1)
        return np.asarray(chances)

    def _interest(self, offers: Offers, rate: float) -> np.ndarray:
        charged = offers.charged(rate)
        gap = charged - charged.min(axis=1, keepdims=True)
        is_affordable = offers.costs <= offers.cheapest[:, None] + self.headroom
        return np.asarray(is_affordable * self.doubt**2 / (self.doubt + gap))

    def _row_interest(self, offers: Offers, rate: float) -> np.ndarray:
        interest = self._interest(offers, rate)
        interest[np.arange(len(interest)), offers.charged(rate).argmin(axis=1)] = 0
        return np.asarray(interest.sum(axis=1))

    def _row_chance(self, interest: np.ndarray) -> np.ndarray:
        chance = _EVEN * self.share + self.scale * interest
        return np.asarray(chance.clip(max=max(_MOST, self.share)))


def drawn(chances: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Draw an algorithm for each row from its 64-bit hash, so that a repeat draws the same."""
    places = (draws.view(np.uint64) >> np.uint64(11)) / 2.0**53
    reached = chances.cumsum(axis=1)
    return np.asarray((reached > places[:, None] * reached[:, -1:]).argmax(axis=1))
