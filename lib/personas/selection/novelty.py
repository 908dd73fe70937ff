"""What validation rows looked like to the model, against which new rows count as unusual."""

import numpy as np
from pydantic import BaseModel

from personas.features.encoding import MISSING
from personas.selection.neighbours import Neighbours

_USUAL_SHARE = 0.99


class Novelty(BaseModel, frozen=True):
    """The encoder puts a value beyond the learnt range at its edge, so ranges are watched too."""

    watched: tuple[int, ...] = ()  # the features that are plain numbers
    nearest: int = 5
    range_margin: float = 0.25
    mean: float = 1
    limit: float = 0
    unusual_share: float = 0
    pick_shares: tuple[float, ...] = ()

    def remoteness(self, neighbours: Neighbours) -> np.ndarray:
        return np.sqrt(neighbours.distances[:, : self.nearest], dtype=np.float64).mean(axis=1)

    def learn(self, features: np.ndarray, remote: np.ndarray, shares: np.ndarray) -> "Novelty":
        limit = float(np.quantile(remote, _USUAL_SHARE))
        learnt = Novelty(watched=self.watched, mean=float(remote.mean()) or 1, limit=limit)
        unusual = float(learnt.is_unusual(features, remote).mean())
        return learnt.model_copy(
            update={"unusual_share": unusual, "pick_shares": tuple(shares.tolist())}
        )

    def out_of_range(self, features: np.ndarray) -> np.ndarray:
        """One column for each watched feature."""
        values = features[:, list(self.watched)]
        return np.asarray((values != MISSING) & (np.abs(values - 0.5) > 0.5 + self.range_margin))

    def is_unusual(self, features: np.ndarray, remote: np.ndarray) -> np.ndarray:
        return np.asarray((remote > self.limit) | self.out_of_range(features).any(axis=1))

    def pick_shift(self, shares: np.ndarray) -> float:
        """The share of picks that would have to move to match validation's."""
        return float(np.abs(shares - self.pick_shares).sum() / 2)
