"""Estimate regrets in a performance table, which has no label and often only hundreds of rows."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import RidgeCV

from personas import threads
from personas.pool.forest import Forest
from personas.tasks.examples import Examples, SingleBest

_TREES = 80
_CARRIED = 1e-3  # a weight at which a target is predicted but steers no split


def contrasts(regrets: np.ndarray, single_best: SingleBest) -> tuple[np.ndarray, np.ndarray]:
    """Return each algorithm's regret less its row's mean, as it is and on a log scale.

    A few timeouts dominate the first. The second lets the many ordinary rows count too.

    A few timeouts rule the first. The second lets the many ordinary rows speak too.
    """
    plain = regrets / single_best.scale
    logged = np.log1p(100 * plain)
    return plain - plain.mean(axis=1, keepdims=True), logged - logged.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class CostBaseModel:
    single_best: SingleBest
    forests: list[Forest]
    spread: float
    carried: float = _CARRIED
    linear: np.ndarray | None = None  # in place of the forests: slopes, and last the intercepts

    @classmethod
    def fit_linear(cls, train: Examples, single_best: SingleBest) -> "CostBaseModel":
        """Fit a ridge regression, for text.

        Trees do badly on many features that each say a little.
        """
        level, features = train.errors.mean(axis=1, keepdims=True), train.features.astype(float)
        strengths = len(train) * features.var(axis=0).mean() * np.logspace(-3, 2, 16)
        weight = train.weight / train.weight.mean()

        def linear(targets: np.ndarray) -> np.ndarray:
            fit = RidgeCV(strengths).fit(features, targets, weight)
            return np.vstack([np.atleast_2d(fit.coef_).T, fit.intercept_])

        # The contrasts decide the pick, so the noise of the level must not set their penalty.
        return cls(single_best, [], 1, linear=linear(train.errors - level) + linear(level))

    @classmethod
    def fit(cls, train: Examples, single_best: SingleBest, seed: int) -> "CostBaseModel":
        plain, logged = contrasts(train.errors, single_best)
        spread, level = float(plain.std()) or 1.0, train.errors.mean(axis=1) / single_best.scale
        targets = [plain / spread, logged / (logged.std() or 1), _CARRIED * level / spread]
        shared = {
            "min_samples_leaf": max(1, len(train) // 5_000),  # bounds the model's size
            "random_state": seed,
            "n_jobs": threads.allowed(),
        }
        forests = [
            RandomForestRegressor(_TREES, max_features=0.2, **shared),
            ExtraTreesRegressor(_TREES // 2, max_features=0.33, **shared),
        ]
        fitted = (
            forest.fit(train.features, np.column_stack(targets), train.weight) for forest in forests
        )
        return cls(single_best, list(map(Forest.of, fitted)), spread)

    def expect(
        self, features: np.ndarray, predictions: np.ndarray | None, fold: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each algorithm's expected regret."""
        if self.linear is not None:
            return np.asarray(features @ self.linear[:-1] + self.linear[-1])
        estimates = [forest.predict(features) for forest in self.forests]
        mean = np.average(estimates, axis=0, weights=[len(each.roots) for each in self.forests])
        regrets = mean[:, : mean.shape[1] // 2] + mean[:, -1:] / self.carried
        return regrets * self.spread * self.single_best.scale
