"""Hold what validation rows looked like to the model, against which new rows count as unusual."""

import numpy as np
from pydantic import BaseModel

from personas.features.encoding import Encoding
from personas.features.ranges import MISSING, shared_range
from personas.neighbours.index import Neighbours
from personas.neighbours.trend import Trend
from personas.tasks.examples import Examples, is_outlier, without_outliers
from personas.tasks.task import Regression, Task

_USUAL_SHARE = 0.99
_ODD_DISAGREEMENT = 2  # times the largest on validation rows


class Novelty(BaseModel, frozen=True):
    """Tell which rows are unlike those that the model has seen.

    The encoder puts a value beyond the learnt range at its edge, so ranges are watched too.
    """

    watched: tuple[int, ...] = ()  # the features that are plain numbers
    nearest: int = 5
    range_margin: float = 0.25
    mean: float = 1
    limit: float = 0
    unusual_share: float = 0
    pick_shares: tuple[float, ...] = ()
    text_lengths: tuple[int, ...] = ()  # the features that are 0 for an empty text
    most_empty: int | None = None  # features of one row; if unknown, only a wholly empty row counts
    label_range: tuple[float, float] | None = None
    most_disagreement: float | None = None  # between two algorithms' predictions for one row
    trend: Trend = Trend()

    @classmethod
    def watching(
        cls, encoding: Encoding, train: Examples, task: Task, time: int | None = None
    ) -> "Novelty":
        """Start from what the columns and the train rows tell, before any validation row.

        The `time` feature is expected to leave its range.
        """
        trend = Trend.fit(train, encoding) if isinstance(task, Regression) else Trend()
        watched = tuple(at for at in encoding.blocks.numbers if at != time)
        return cls(watched=watched, text_lengths=encoding.text_lengths, trend=trend)

    def possible_change(self, features: np.ndarray) -> np.ndarray:
        """Return how far each row's label could move because its numbers are out of range."""
        return self.trend.change(features)

    def having_seen(self, features: np.ndarray) -> "Novelty":
        return self.model_copy(update={"trend": self.trend.having_seen(features)})

    def without_outliers(self, predictions: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Treat outlying predictions as missing. One that follows a trend is no outlier."""
        leeway = self.possible_change(features)[:, None]
        return without_outliers(predictions, self.label_range, leeway)

    def remoteness(self, neighbours: Neighbours) -> np.ndarray:
        return np.sqrt(neighbours.distances[:, : self.nearest], dtype=np.float64).mean(axis=1)

    def knowing(self, labels: np.ndarray) -> "Novelty":
        return self.model_copy(update={"label_range": (float(labels.min()), float(labels.max()))})

    def without_extremes(self, labels: np.ndarray | None) -> "Novelty":
        """Return a copy whose limits are no single row's, given the known `labels`."""
        known = self.label_range and labels is not None and shared_range(labels)
        rounded = self.most_disagreement and float(f"{self.most_disagreement:.0e}")
        label_range = known if known and known[0] < known[1] else None
        return self.model_copy(update={"label_range": label_range, "most_disagreement": rounded})

    def learn(self, rows: Examples, remote: np.ndarray, shares: np.ndarray) -> "Novelty":
        """Learn from validation rows, their remoteness, and each algorithm's share of the picks."""
        usual = {
            "mean": float(remote.mean()) or 1,
            "limit": float(np.quantile(remote, _USUAL_SHARE)),
            "most_empty": int(self._empty(rows.features).max()),
            "most_disagreement": float(_disagreement(rows.predictions).max()),
            "pick_shares": tuple(shares.tolist()),
        }
        unusual = self.model_copy(update=usual).is_unusual(rows.features, remote)
        return self.model_copy(update=usual | {"unusual_share": float(unusual.mean())})

    def out_of_range(self, features: np.ndarray) -> np.ndarray:
        """Mark the values out of range, with one column for each watched feature."""
        values = features[:, list(self.watched)]
        return np.asarray((values != MISSING) & (np.abs(values - 0.5) > 0.5 + self.range_margin))

    def is_unusual(self, features: np.ndarray, remote: np.ndarray) -> np.ndarray:
        allowed = features.shape[1] - 1 if self.most_empty is None else self.most_empty
        is_bare = self._empty(features) > allowed
        return np.asarray((remote > self.limit) | self.out_of_range(features).any(axis=1) | is_bare)

    def has_odd(self, predictions: np.ndarray) -> np.ndarray:
        """Mark the rows with an outlier, or whose algorithms disagree more than they ever did."""
        if self.label_range is None:
            return np.zeros(len(predictions), bool)
        limit = _ODD_DISAGREEMENT * (self.most_disagreement or np.inf)
        outliers = is_outlier(predictions, self.label_range).any(axis=1)
        return np.asarray(outliers | (_disagreement(predictions) > limit))

    def pick_shift(self, shares: np.ndarray) -> float:
        """Return the share of picks that would have to move to match validation's."""
        return float(np.abs(shares - self.pick_shares).sum() / 2)

    def _empty(self, features: np.ndarray) -> np.ndarray:
        texts = (features[:, list(self.text_lengths)] == 0).sum(axis=1)
        return np.asarray((features == MISSING).sum(axis=1) + texts)


def _disagreement(predictions: np.ndarray) -> np.ndarray:
    return np.asarray(np.fmax.reduce(predictions, axis=1) - np.fmin.reduce(predictions, axis=1))
