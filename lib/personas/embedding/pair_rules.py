"""Tell positive pairs from negative and easy from hard, and draw pairs in memory."""

from dataclasses import dataclass

import numpy as np

from personas.config import Margins, PairSettings

# Whether performance, and then features, are close. Where the two disagree, a pair is hard.
KINDS = {
    "easy_positive": (True, True),
    "hard_positive": (True, False),
    "easy_negative": (False, False),
    "hard_negative": (False, True),
}

_CANDIDATES_A_PAIR = 4
_CHUNK_PAIRS = 20_000


@dataclass(frozen=True)
class Limits:
    """Hold squared distances: at most `close` is close, at least `far` is far."""

    close: float
    far: float

    @classmethod
    def of(cls, distances: np.ndarray, margins: Margins) -> "Limits":
        if margins.absolute:
            return cls(margins.close, margins.far)
        close, far = np.quantile(distances, [margins.close, margins.far])
        # Where most distances tie at the top, that value must be left for the far pairs.
        below_top = distances[distances < distances.max()]
        return cls(float(min(close, below_top.max(initial=0))), float(far))

    def holds(self, distance: np.ndarray, close: bool) -> np.ndarray:
        if close:
            return distance <= self.close
        return (distance >= self.far) & (distance > self.close)


@dataclass(frozen=True)
class PairRules:
    performance: Limits
    features: Limits

    @classmethod
    def of(
        cls, by_performance: np.ndarray, by_features: np.ndarray, settings: PairSettings
    ) -> "PairRules":
        return cls(
            Limits.of(by_performance, settings.performance),
            Limits.of(by_features, settings.features),
        )

    def is_kind(self, kind: str, by_performance: np.ndarray, by_features: np.ndarray) -> np.ndarray:
        alike, near = KINDS[kind]
        return self.performance.holds(by_performance, alike) & self.features.holds(
            by_features, near
        )


def draw_pairs(
    performance: np.ndarray, features: np.ndarray, settings: PairSettings, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of row positions, and which are positive. A rare kind simply gets fewer."""
    count = int(min(settings.count, settings.per_row * len(features)))
    drawn = np.random.default_rng(seed).integers(
        len(features), size=(_CANDIDATES_A_PAIR * count, 2)
    )
    chunks = np.array_split(drawn, len(drawn) // _CHUNK_PAIRS + 1)
    distances = [
        np.concatenate([np.square(rows[c[:, 0]] - rows[c[:, 1]]).sum(axis=1) for c in chunks])
        for rows in (performance, features)
    ]
    rules = PairRules.of(distances[0], distances[1], settings)
    each = {kind: drawn[rules.is_kind(kind, *distances)][: count // len(KINDS)] for kind in KINDS}
    positive = np.repeat([alike for alike, _ in KINDS.values()], list(map(len, each.values())))
    return np.vstack(list(each.values())), positive
