"""Count false claims of a gain on synthetic tables where there is none to be had.

    python benchmarks/null_tables.py [--runs 100] [KIND ...]

To make hundreds of runs affordable, the tables are small, the training is short, and rows are split
in memory. The method, the baselines, the decision and the verdict are the pipeline's own code.
"""

import argparse
import logging
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from personas.config_loading import load_settings
from personas.embedding.training_data import InMemory
from personas.ensemble.baselines import Average, RawNeighbours, Stack
from personas.evaluation import verdict
from personas.methods import method_for
from personas.methods.fitting import fit_selector
from personas.neighbours.neighbourhoods import IndexedRows
from personas.pool import in_memory
from personas.tasks.examples import FOLDS, Validation

ROWS = 900
POOL = {"ridge": Ridge(), "tree": DecisionTreeRegressor(), "near": KNeighborsRegressor(3)}


@dataclass
class Table:
    features: np.ndarray
    label: np.ndarray
    unit: np.ndarray  # the highest are held out
    predictions: np.ndarray | None = None


def plain(rng):
    return Table(rng.random((ROWS, 4)), rng.normal(size=ROWS), np.arange(ROWS))


def duplicated(rng):
    copies, table = np.arange(ROWS) // 3, plain(rng)
    duplicates = pd.util.hash_pandas_object(pd.DataFrame(table.features[copies]), index=False)
    return Table(
        table.features[copies], table.label[copies], in_memory.units(duplicates.to_numpy(), 0)
    )


def grouped(rng):
    """The features give away a row's group, and each group has a level of its own."""
    groups = 5 * rng.choice([1, 2, 3, 5, 10, 30])  # a fifth of them are tested on
    group, table = np.arange(ROWS) % groups, plain(rng)
    features = rng.random((groups, 4))[group] + 0.05 * table.features
    return Table(features, table.label + rng.normal(size=groups)[group], group)


def by_time(rng):
    """Slow columns give away the period, and each period has a level of its own."""
    period = np.arange(ROWS) // 10
    walk = rng.normal(size=(ROWS, 4)).cumsum(axis=0)
    return Table(walk / 30, rng.normal(size=ROWS) + rng.normal(size=ROWS)[period], period)


def with_blanks(rng):
    """The first column is the label's true median, and the second all but equal to it."""
    table = plain(rng)
    truth = 5 * table.features[:, 0]
    first = np.where(rng.random(ROWS) < 0.05, np.nan, truth)
    columns = [first, truth + rng.normal(0, 0.05, ROWS), truth + rng.normal(0, 9, ROWS)]
    return replace(table, label=table.label + truth, predictions=np.column_stack(columns))


KINDS = {each.__name__: each for each in (plain, duplicated, grouped, by_time, with_blanks)}


def judged(table, seed):
    settings = load_settings("train: {min_steps: 8, anchor_rounds: 15}", [f"seed={seed}"])
    method, place = method_for(settings), table.unit / (table.unit.max() + 1)
    task, features, is_train = method.task, table.features.astype(np.float32), place < 0.6
    if (predictions := table.predictions) is None:
        known = in_memory.Labelled(
            features[is_train], table.label[is_train], None, table.unit[is_train] % FOLDS, None
        )
        pool, out_of_fold = in_memory.cross_fit(POOL, known, task, seed)
        predictions = np.column_stack([each.predict(features, task) for each in pool.values()])
        predictions[is_train] = out_of_fold
    rows = task.examples(
        features, predictions, table.label, fold=table.unit % FOLDS, block=table.unit
    )
    train, held, test = rows[is_train], rows[~is_train & (place < 0.8)], rows[place >= 0.8]
    halves = held.block if np.ptp(held.block) else np.arange(len(held))
    data = InMemory(train, Validation(held, halves % 2 == 1), settings, task.formula)

    space, _ = method.fit_space(data)
    baselines = {
        "average": Average(),
        "raw_neighbours": RawNeighbours.fit(train, data.tuning, settings.select.k),
        "stack_free": Stack.fit(train, space.single_best, task, seed),
    }
    embeddings, *indexed = space.entries(train)
    fitted = fit_selector(
        method, data, space, embeddings, IndexedRows(*indexed), baselines=baselines
    )
    selector, totals = fitted.tested_on(test, baselines)
    return verdict.judge(selector.decision, totals, "it", task, "block", is_priced=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Table | False claims | Outcomes |\n|---|---|---|")
    for kind in arguments.kinds:
        found = [judged(KINDS[kind](np.random.default_rng(s)), s) for s in range(arguments.runs)]
        claims = sum(each.ahead is not None for each in found)
        outcomes = Counter(each.outcome for each in found).most_common()
        listed = ", ".join(f"{outcome} {count}" for outcome, count in outcomes)
        print(f"| {kind} | {claims} of {arguments.runs} | {listed} |", flush=True)


if __name__ == "__main__":
    main()
