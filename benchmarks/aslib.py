"""Gap closed on ASlib scenarios by their own folds, beside two peers on the same folds.

    python benchmarks/aslib.py FOLDER [FOLDER ...] [--seeds 0 1 2] [--peers forest asf]

`forest` is scikit-learn's default random forest on all the runtimes. `asf` is the pairwise
classifier of the `asf` package, with that forest's classifier. Each peer runs once.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from personas.aslib import cross_validate, personas_chooser
from personas.ingest.scenarios import read_scenario


def filled(features, new):
    return (each.fillna(features.median()).fillna(0) for each in (features, new))


def forest(features, costs, new):
    features, new = filled(features, new)
    model = RandomForestRegressor(random_state=0).fit(features, costs.fillna(costs.max().max()))
    return pd.DataFrame({"algorithm": costs.columns[model.predict(new).argmin(axis=1)]}, new.index)


def asf(features, costs, new):
    from asf.selectors import PairwiseClassifier

    features, new = filled(features, new)
    selector = PairwiseClassifier(estimator=RandomForestClassifier(random_state=0))
    selector.fit(features, costs)
    picks = {name: schedule[0][0] for name, schedule in selector.predict(new).items()}
    return pd.DataFrame({"algorithm": picks})


def measure(scenario, seeds, peers):
    figures, start = {}, time.process_time()
    results = [cross_validate(scenario, personas_chooser(seed, scenario.cutoff)) for seed in seeds]
    for name in ("personas", "charged", "scheduled") if results else ():
        figures[name] = np.mean([each.gap_closed(getattr(each, name)) for each in results])
        figures["seconds"] = (time.process_time() - start) / len(seeds)
    for peer in peers:
        start, result = time.process_time(), cross_validate(scenario, globals()[peer])
        figures[peer] = result.gap_closed(result.personas)
        figures[f"{peer} seconds"] = time.process_time() - start
    print(scenario.name, *(f"{name} {value:.3f}" for name, value in figures.items()), flush=True)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--peers", nargs="*", choices=["forest", "asf"], default=["forest", "asf"])
    arguments = parser.parse_args()
    scenarios = map(read_scenario, arguments.folders)
    table = pd.DataFrame(measure(each, arguments.seeds, arguments.peers) for each in scenarios)
    print(table.mean().round(3).to_string())


if __name__ == "__main__":
    main()
