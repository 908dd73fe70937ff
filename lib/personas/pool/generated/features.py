"""Hold the generated features that a model has kept, and add them to new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from personas.pool.generated.crosses import Cross
from personas.pool.generated.formulas import Formulas, Units
from personas.pool.teaching import ask

_LARGEST = 1e30  # within single precision
_CHUNK_ROWS = 100_000


@dataclass(frozen=True)
class GeneratedFeatures:
    units: Units
    formulas: Formulas
    crosses: list[Cross]

    def __len__(self) -> int:
        return len(self.formulas) + len(self.crosses)

    def added_to(self, features: np.ndarray) -> np.ndarray:
        """Return the features, followed by the formulas' results and then the crosses'."""
        chunks = np.array_split(features, len(features) // _CHUNK_ROWS + 1)
        return np.vstack(list(map(self._added_to, chunks)))

    def _added_to(self, features: np.ndarray) -> np.ndarray:
        values = self.units.values(features)
        with np.errstate(all="ignore"):
            crossed = [each.results(features, values) for each in self.crosses]
            return beside(features, np.vstack([self.formulas.results(values), *crossed]))


@dataclass(frozen=True)
class OnGeneratedFeatures:
    """Hold a model that reads the generated features after the table's own."""

    generated: GeneratedFeatures
    model: Any

    def predict(self, features: np.ndarray) -> np.ndarray:
        return ask(self.model, "predict", self.generated.added_to(features))

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return ask(self.model, "predict_proba", self.generated.added_to(features))


def beside(features: np.ndarray, results: np.ndarray) -> np.ndarray:
    """Append results of (generated, rows). An empty or infinite one becomes the lowest."""
    usable = np.where(np.abs(results) < _LARGEST, results, -_LARGEST)
    return np.vstack([features.T, usable], dtype=np.float32).T
