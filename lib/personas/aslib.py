"""Cross-validate `PersonaSelector` on an ASlib scenario, by the scenario's own folds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from personas.estimators import PersonaSelector
from personas.ingest.scenarios import Scenario, read_scenario
from personas.routing.schedules import Schedules

# From train features, train costs and test features, to each test row's `algorithm`, and perhaps
# its `schedule`.
Choose = Callable[[pd.DataFrame, pd.DataFrame, pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class Result:
    """Hold a scenario's results. Each is a mean over all instances, solved or not.

    The single best is chosen on each training fold.
    """

    personas: float
    charged: float  # with the time that the features took
    scheduled: float  # likewise
    single_best: float
    oracle: float

    def gap_closed(self, value: float) -> float:
        gap = self.single_best - self.oracle
        return (self.single_best - value) / gap if gap else np.nan


def personas_chooser(seed: int, cutoff: float | None) -> Choose:
    def choose(features: pd.DataFrame, costs: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
        selector = PersonaSelector(random_state=seed, cutoff=cutoff).fit(features, costs)
        return pd.concat(
            [selector.predict(new), *([selector.schedule(new)] if cutoff else [])], axis=1
        )

    return choose


def cross_validate(scenario: Scenario, choose: Choose) -> Result:
    sign = -1 if scenario.maximise else 1
    costs = sign * scenario.performance
    scored = costs.fillna(costs.max().max())  # a failed run gets the worst score there is
    parts = []
    for fold in scenario.fold.unique():
        test = scenario.fold == fold
        part = choose(scenario.features[~test], costs[~test], scenario.features[test])
        parts.append(part.assign(single_best=scored[~test].mean().idxmin()))
    chosen = pd.concat(parts).reindex(costs.index)
    ours, best = (
        scored.to_numpy()[np.arange(len(costs)), costs.columns.get_indexer(chosen[name])]
        for name in ("algorithm", "single_best")
    )
    charged = scheduled = ours
    if scenario.cutoff:
        alone = [[{"algorithm": name, "seconds": scenario.cutoff}] for name in chosen["algorithm"]]
        charged, scheduled = (
            _run(scenario, each) for each in (alone, chosen.get("schedule", alone))
        )
    means = (values.mean() for values in (ours, charged, scheduled, best, scored.min(axis=1)))
    return Result(*(sign * float(mean) for mean in means))


def _run(scenario: Scenario, schedules: Iterable[list[dict[str, Any]]]) -> np.ndarray:
    """Charge the features' time first, as the competitions do. They may also solve the instance."""
    needed = scenario.performance.mask(scenario.presolved, 0, axis=0)
    solvers, seconds = np.zeros(needed.shape, int), np.zeros(needed.shape)
    for row, schedule in enumerate(schedules):
        for at, turn in enumerate(schedule):
            solvers[row, at] = needed.columns.get_loc(turn["algorithm"])
            seconds[row, at] = turn["seconds"]
    cutoff, spent = cast(float, scenario.cutoff), scenario.feature_costs.to_numpy()
    return Schedules(solvers, seconds).runtimes(needed.to_numpy(), cutoff, spent)


def summarise(folder: str, seed: int) -> str:
    scenario = read_scenario(folder)
    result = cross_validate(scenario, personas_chooser(seed, scenario.cutoff))
    rows = {"personas": result.personas}
    if scenario.feature_costs.any() or scenario.presolved.any():
        rows["with feature costs"] = result.charged
    if scenario.cutoff:
        rows["schedule"] = result.scheduled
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
