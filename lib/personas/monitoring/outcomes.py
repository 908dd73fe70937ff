"""Hold a performance table's late outcomes, and tell whether a batch of them looks broken."""

from dataclasses import dataclass

import numpy as np

from personas.config import TIMEOUT_PENALTY, Settings
from personas.model.predictor import Predictor
from personas.model.selector import Selector
from personas.routing.budget import Budgeting
from personas.tasks.examples import is_outlier

_OUTLIER_SHARE, _OUTLIER_FACTOR = 0.2, 20


@dataclass(frozen=True)
class LateOutcomes:
    """Hold the results and costs that came after training.

    The last four are by row and algorithm, with NaN where there is none.
    """

    names: list[str]  # the trained algorithms first
    features: np.ndarray
    results: np.ndarray
    costs: np.ndarray
    chances: np.ndarray  # of a logged choice, or 1
    weight: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.asarray((~np.isnan(self.results)).sum(axis=0))

    def only(self, kept: np.ndarray) -> "LateOutcomes":
        """Keep the algorithms that this marks, and the rows that have an outcome of any."""
        rows = ~np.isnan(self.results[:, kept]).all(axis=1)
        parts = (
            each[rows][:, kept] for each in (self.results, self.costs, self.chances, self.weight)
        )
        return LateOutcomes(list(np.array(self.names, object)[kept]), self.features[rows], *parts)


def as_costs(results: np.ndarray, settings: Settings) -> np.ndarray:
    """Turn results into costs, in which a timeout has its penalty."""
    if cutoff := settings.data.cutoff:
        return np.where(results >= cutoff, TIMEOUT_PENALTY * cutoff, results)
    return -results if settings.data.scores else results


def usual_costs(trained: Selector, settings: Settings) -> tuple[float, float]:
    """Return the range of nearly all of training's results, as costs."""
    costs = as_costs(np.asarray(trained.indexed.labels), settings)[:, None] + trained.indexed.errors
    if trained.uneven_experience:  # results that were filled in may lie anywhere
        low, high = np.median(costs) + trained.uneven_experience.noise * np.array([-2, 2])
    else:
        low, high = np.quantile(costs, [0.001, 0.999])
    return float(low), float(high)


def price_ratios(budgeting: Budgeting, late: LateOutcomes) -> tuple[np.ndarray, np.ndarray]:
    """Return what each trained algorithm cost over what was foreseen, and the error of that."""
    foreseen = budgeting.costs(late.features)
    paid = late.costs[:, : foreseen.shape[1]]
    foreseen, paid = np.where(np.isfinite(paid), [foreseen, paid], 0)
    total = foreseen.sum(axis=0)
    ratios = np.divide(paid.sum(axis=0), total, out=np.ones(len(total)), where=total > 0)
    error = np.linalg.norm(paid - ratios * foreseen, axis=0) / total.clip(1e-300)
    return ratios, np.where((foreseen > 0).sum(axis=0) < 5, np.inf, error)


def fault_in(late: LateOutcomes, model: Predictor, settings: Settings) -> str | None:
    """Tell what is wrong with a batch whose results or costs seem to be in other units."""
    trained, finite = model.as_trained().selector, np.isfinite(late.results)
    low, high = usual_costs(trained, settings)
    if settings.data.scores:
        outliers = is_outlier(-late.results, (low, high))
    else:  # runtimes have a long tail
        largest = settings.data.cutoff or max(high, -low)
        outliers = np.abs(late.results) > _OUTLIER_FACTOR * largest
    if (odd := (outliers & finite).sum(axis=0) > _OUTLIER_SHARE * finite.sum(axis=0)).any():
        return f"many results of {late.names[odd.argmax()]} lie far beyond those of training"
    if (late.costs < 0).any():
        return "some of its costs are negative"
    factors = price_ratios(trained.budgeting, late)[0] if trained.budgeting else ()
    for name, factor in zip(late.names, factors, strict=False):
        if not 1 / _OUTLIER_FACTOR < factor < _OUTLIER_FACTOR:
            return f"{name} costs {factor:.3g} times what it did in training"
    return None
