"""Learn which of two solvers is the faster, for every two. It gives the pick a second opinion.

A timeout says only that a run takes longer than the cutoff, so two timeouts decide no duel.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from personas.pool.forest import Forest
from personas.tasks.examples import Examples

_MOST_SOLVERS, _MOST_ROWS = 20, 10_000
_TREES_A_SOLVER, _FEWEST_TREES = 100, 8


@dataclass(frozen=True)
class Duels:
    forests: dict[tuple[int, ...], Forest]  # each gives the chance that the first of the two loses
    solvers: int

    @classmethod
    def fit(cls, train: Examples, seed: int) -> "Duels":
        """Fit the duels among the solvers with the least regret.

        A duel counts by the time that is at stake.
        """
        train, forests = train[:_MOST_ROWS], dict[tuple[int, ...], Forest]()
        best = train.mean(train.errors).argsort(kind="stable")[:_MOST_SOLVERS].tolist()
        for one, other in combinations(best, 2):
            gap = train.errors[:, one] - train.errors[:, other]
            if (decided := gap != 0).any():
                forest = ExtraTreesRegressor(
                    max(_TREES_A_SOLVER // len(best), _FEWEST_TREES),
                    max_features="sqrt",
                    min_samples_leaf=max(1, len(train) // 2_000),  # bounds the model's size
                    random_state=seed + one,
                )
                importance = (np.abs(gap) * train.weight)[decided]
                forests[one, other] = Forest.of(
                    forest.fit(train.features[decided], gap[decided] > 0, importance)
                )
        return cls(forests, train.errors.shape[1])

    def share_lost(self, features: np.ndarray) -> np.ndarray:
        """Return the share of its duels that each solver loses, with the shape (rows, solvers).

        One that fights no duel has lost them all.
        """
        lost, fought = np.zeros((len(features), self.solvers)), np.zeros(self.solvers)
        for pair, forest in self.forests.items():
            chance = forest.predict(features)
            lost[:, pair] += np.hstack([chance, 1 - chance])
            fought[list(pair)] += 1
        return np.where(fought > 0, lost / fought.clip(1), 1)
