"""Gap closed on ASlib scenarios by their own folds, beside a multi-output random forest.

python benchmarks/aslib.py FOLDER [FOLDER ...] [--seeds 0 1 2] [--forest-folds 2]
"""

import argparse
import time

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from personas.aslib import cross_validate, personas_chooser
from personas.store.scenarios import read_scenario


def forest_seconds(scenario, folds):
    """Processor time a fold for scikit-learn's default forest: 100 trees, every feature."""
    features = scenario.features.fillna(scenario.features.median()).fillna(0)
    costs = scenario.performance.fillna(0)
    start = time.process_time()
    for fold in scenario.fold.unique()[:folds]:
        test = scenario.fold == fold
        forest = RandomForestRegressor(random_state=0).fit(features[~test], costs[~test])
        forest.predict(features[test])
    return (time.process_time() - start) / folds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--forest-folds", type=int, default=2, help="folds on which it is timed")
    arguments = parser.parse_args()

    print("| Scenario | Gap closed | By seed | With feature costs | Time, of the forest's |")
    for folder in arguments.folders:
        scenario, start = read_scenario(folder), time.process_time()
        results = [cross_validate(scenario, personas_chooser(seed)) for seed in arguments.seeds]
        seconds = (time.process_time() - start) / len(results) / scenario.fold.nunique()
        closed = [result.gap_closed(result.personas) for result in results]
        charged = np.mean([result.gap_closed(result.charged) for result in results])
        ratio = seconds / forest_seconds(scenario, arguments.forest_folds)
        by_seed = ", ".join(f"{share:.3f}" for share in closed)
        cells = [scenario.name, f"{np.mean(closed):.3f}", by_seed, f"{charged:.3f}", f"{ratio:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
