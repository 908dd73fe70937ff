"""Cross-validate `PersonaSelector` on an ASlib scenario, by the scenario's own folds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from personas.estimators import PersonaSelector
from personas.store.scenarios import PENALTY, Scenario, read_scenario

# From train features, train costs and test features, to the name of each test row's algorithm.
Choose = Callable[[pd.DataFrame, pd.DataFrame, pd.DataFrame], pd.Series]


@dataclass(frozen=True)
class Result:
    """Means over all instances, solved or not. The single best is chosen on each training fold."""

    personas: float
    charged: float  # with the time that the features took
    single_best: float
    oracle: float

    def gap_closed(self, value: float) -> float:
        gap = self.single_best - self.oracle
        return (self.single_best - value) / gap if gap else np.nan


def personas_chooser(seed: int) -> Choose:
    def choose(features: pd.DataFrame, costs: pd.DataFrame, new: pd.DataFrame) -> pd.Series:
        return PersonaSelector(random_state=seed).fit(features, costs).predict(new)

    return choose


def cross_validate(scenario: Scenario, choose: Choose) -> Result:
    sign = -1 if scenario.maximise else 1
    costs = sign * scenario.performance
    scored = costs.fillna(costs.max().max())  # a failed run gets the worst score there is
    picks, best = [], []
    for fold in scenario.fold.unique():
        test = scenario.fold == fold
        picks.append(choose(scenario.features[~test], costs[~test], scenario.features[test]))
        best.append(pd.Series(scored[~test].mean().idxmin(), costs.index[test]))

    def paid(parts: list[pd.Series]) -> np.ndarray:
        chosen = costs.columns.get_indexer(pd.concat(parts).reindex(costs.index))
        return np.asarray(scored.to_numpy()[np.arange(len(costs)), chosen])

    ours = charged = paid(picks)
    if scenario.cutoff:
        total = np.where(scenario.presolved, 0, ours) + scenario.feature_costs.to_numpy()
        charged = np.where(
            total <= scenario.cutoff, total, np.maximum(ours, PENALTY * scenario.cutoff)
        )
    means = (values.mean() for values in (ours, charged, paid(best), scored.min(axis=1)))
    return Result(*(sign * float(mean) for mean in means))


def summarise(folder: str, seed: int) -> str:
    scenario = read_scenario(folder)
    result = cross_validate(scenario, personas_chooser(seed))
    rows = {"personas": result.personas}
    if scenario.feature_costs.any() or scenario.presolved.any():
        rows["with feature costs"] = result.charged
    rows |= {"single best": result.single_best, "oracle": result.oracle}
    instances, algorithms = scenario.performance.shape
    digits, width = 1 if scenario.cutoff else 4, max(len(scenario.measure), 10)
    lines = [
        f"{scenario.name}: {instances:,} instances, {algorithms} algorithms, "
        f"{scenario.features.shape[1]} features, {scenario.fold.nunique()} folds",
        f"{'':20}{scenario.measure:>{width}}  gap closed",
    ]
    for name, value in rows.items():
        lines.append(f"{name:20}{value:>{width}.{digits}f}{result.gap_closed(value) + 0:>12.3f}")
    return "\n".join(lines)
