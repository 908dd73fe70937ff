"""Fill in a performance table in which most algorithms were not run on most rows, as in a log.

An absent result becomes a guess from the features. A present one is moved away from that guess by
the inverse of its chance to be present. That is the doubly robust estimate (Dudík et al., 2011): a
mean over rows is unbiased if either the chances or the guesses are right. All that follows can then
treat the table as full. A single row's figures mean little.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import RidgeCV

from personas.errors import InputError
from personas.tasks.ridge import RidgePath, tempered

MOST_WEIGHT = 20  # of a result that is learnt from; one that measures counts in full

_FEWEST_FOR_A_ROW_EFFECT = 5  # algorithms; with fewer, one's absence tells of another's presence
_PRIOR_ROWS = 15  # with which each algorithm starts from the mean of all
_FORETOLD = 0.02  # of the variance in which algorithms are present


@dataclass(frozen=True)
class NotRun:
    """Fill in the results of algorithms that were not run on a row.

    A linear model is a slope by feature and algorithm, and last the intercepts.
    """

    guesses: np.ndarray
    presence: np.ndarray  # of the chances, for rows that do not give their own
    counts: np.ndarray  # by algorithm, the rows that its results are worth
    noise: float  # the usual miss of a guess
    is_log: bool  # most rows have one result

    @classmethod
    def of(
        cls, features: np.ndarray, results: np.ndarray, given: np.ndarray | None = None
    ) -> "NotRun":
        """Learn to guess the absent results, and the chances of being run.

        `results` is NaN where absent, and each row may be `given` the chance of its own.
        """
        present = np.isfinite(results)
        presence = _presence(features, present, may_vary=given is None)
        chances, weight = _chances(presence, features, given), np.zeros(results.shape)
        for at in np.flatnonzero(present.any(axis=0)):
            weight[present[:, at], at] = tempered(chances[present[:, at], at])
        guesses = _guesses(features, np.where(present, results, 0), weight)
        noise = float((results - _applied(guesses, features))[present].std())
        return cls(guesses, presence, weight.sum(axis=0), noise, bool(present.sum(1).mean() < 1.5))

    @property
    def is_foretold(self) -> bool:
        """Tell whether the chances are estimates, because the features tell what was run."""
        return bool(self.presence[:-1].any())

    def guess(self, features: np.ndarray) -> np.ndarray:
        return _applied(self.guesses, features)

    def chances(self, features: np.ndarray, given: np.ndarray | None = None) -> np.ndarray:
        """Return each result's chance. One that is `given` holds only for the row's own result."""
        return _chances(self.presence, features, given)

    def filled(
        self,
        features: np.ndarray,
        results: np.ndarray,
        given: np.ndarray | None = None,
        most_weight: np.ndarray | float = np.inf,
    ) -> np.ndarray:
        present, guess = np.isfinite(results), self.guess(features)
        if not self.is_log and results.shape[1] >= _FEWEST_FOR_A_ROW_EFFECT:
            above = np.where(present, results - guess, 0)  # how hard the row was for the others
            others = present.sum(axis=1, keepdims=True) - present
            guess = guess + (above.sum(axis=1, keepdims=True) - above) / (others + 1)
        weight = np.minimum(1 / self.chances(features, given), np.reshape(most_weight, (-1, 1)))
        return np.asarray(guess + np.where(present, results - guess, 0) * weight)


def _applied(linear: np.ndarray, features: np.ndarray) -> np.ndarray:
    return np.asarray(features @ linear[:-1] + linear[-1])


def _chances(presence: np.ndarray, features: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    if given is not None:
        return np.broadcast_to(given[:, None], (len(given), presence.shape[1]))
    return _applied(presence, features).clip(1 / MOST_WEIGHT if presence[:-1].any() else 0, 1)


def _presence(features: np.ndarray, present: np.ndarray, may_vary: bool) -> np.ndarray:
    """Take each algorithm's share of the rows, unless the features foretell where it ran."""
    shares = present.sum(axis=0).clip(1) / len(present)
    slopes = np.zeros((features.shape[1], len(shares)))
    if may_vary:
        spread = features.std(axis=0).clip(1e-6)
        model = RidgeCV(len(features) * np.logspace(-3, 2, 6)).fit(features / spread, present)
        if -model.best_score_ < (1 - _FORETOLD) * present.var(axis=0).mean():
            slopes = (model.coef_ / spread).T
    return np.vstack([slopes, shares - features.mean(axis=0) @ slopes])


def _guesses(features: np.ndarray, results: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fit how hard a row is for all of the algorithms, and then what is each one's own."""
    middle, counts, by_row = features.mean(axis=0, dtype=float), weight.sum(axis=0), weight.sum(1)
    inputs, ran = features - middle, by_row > 0
    variance = float(inputs.var(axis=0).sum())

    def means(left: np.ndarray) -> np.ndarray:
        sums = (weight * left).sum(axis=0)
        usual = (sums / (counts + _PRIOR_ROWS)).sum() / (counts / (counts + _PRIOR_ROWS)).sum()
        return np.asarray((sums + _PRIOR_ROWS * usual) / (counts + _PRIOR_ROWS))

    # A router sends hard rows to strong algorithms, so the two must be told apart in one fit.
    centres = weight.T @ inputs / (counts + _PRIOR_ROWS)[:, None]
    within = inputs[ran] - weight[ran] @ centres / by_row[ran, None]
    hardness = (weight * (results - means(results))).sum(axis=1)[ran] / by_row[ran]
    shared = RidgePath.of(within, hardness, by_row[ran], variance)
    level = inputs @ shared.slopes[:, [shared.best]]
    intercepts = means(results - level)
    left = results - level - intercepts
    paths = {
        at: RidgePath.of(inputs[rows], left[rows, at], weight[rows, at], variance)
        for at, rows in enumerate(weight.T > 0)
        if rows.any()
    }
    best = int(np.argmin(np.sum([path.losses for path in paths.values()], axis=0)))
    slopes = shared.slopes[:, [shared.best]].repeat(len(counts), axis=1)
    for at, path in paths.items():
        slopes[:, at] += path.slopes[:, best]
    return np.vstack([slopes, intercepts - middle @ slopes])


def is_a_chance(number: np.ndarray) -> np.ndarray:
    return np.asarray((number > 0) & (number <= 1))


def not_chances(name: str | None, rows: int) -> InputError:
    return InputError(
        f"the propensity {name!r} is empty or outside (0, 1] in {rows:,} rows; "
        "give the chance with which each logged choice was made"
    )
