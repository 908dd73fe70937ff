"""Set a run's reasons beside exact Shapley values of what it serves, and time them.

    python benchmarks/reasons.py RUN TABLE.csv

The exact values come from every coalition of the columns and a sample of the table's rows, so the
run is checked only if it has ten columns or fewer. The time is that of `predict` on all its rows.
"""

import math
import sys
import time
from itertools import product

import numpy as np
import pandas as pd

import personas
from personas.store import model_files

EXPLAINED_ROWS, BACKGROUND_ROWS = 80, 60


def exact_values(model, features, rng):
    """Each row gets a background of its own, so that no one sample's noise counts for them all."""
    players = [
        model.inputs.sources.index(each.column.name) for each in model.inputs.encoding.features
    ]
    count, rows = (
        len(model.inputs.sources),
        features[:EXPLAINED_ROWS].repeat(BACKGROUND_ROWS, axis=0),
    )
    others, values = rng.choice(features, len(rows)), np.zeros((EXPLAINED_ROWS, count))
    for joined in map(np.array, product((False, True), repeat=count)):
        served = model.select(
            np.where(joined[players], rows, others), pd.DataFrame(index=range(len(rows)))
        )
        worth = served["estimate"].to_numpy().reshape(EXPLAINED_ROWS, -1).mean(axis=1)
        weights = [1 / (count * math.comb(count - 1, joined.sum() - each)) for each in joined]
        values += np.outer(worth, np.where(joined, 1, -1) * weights)
    return values


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


if __name__ == "__main__":
    run, table = personas.load(sys.argv[1]), pd.read_csv(sys.argv[2]).sample(frac=1, random_state=0)
    model = model_files.load(model_files.manifest(f"{sys.argv[1]}/models"))
    plain, first, again = (
        seconds(lambda own=own: run.predict(table, reasons=own)) for own in (None, 3, 3)
    )
    print(
        f"predict: {plain:.1f} s; with three reasons {first:.1f} s, and again {again:.1f} s",
        flush=True,
    )
    if len(model.inputs.sources) <= 10:
        exact = exact_values(model, model.inputs.read(table)[0], np.random.default_rng(0))
        given = pd.DataFrame(
            own[0] for own in run.predict(table[:EXPLAINED_ROWS], reasons=1)["reasons"]
        )
        column = given["column"].map(model.inputs.sources.index).to_numpy()
        print(f"The same first column: {np.mean(column == np.abs(exact).argmax(axis=1)):.1%}")
        same_sign = np.sign(given["effect"]) == np.sign(exact[np.arange(len(exact)), column])
        print(f"The same sign: {same_sign.mean():.1%}")
