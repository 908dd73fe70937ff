"""Measure what rows, categories, resolution and real neighbours each add on a large table.

    python benchmarks/large_ablation.py RUN [--variants ...] [--jobs 2]

It needs no Spark. It takes the rows of a finished run of `large.py`, fits the network and LightGBM
as the pipeline does, and learns the neighbours' correction. Each variant leaves out one part. The
figures are test losses of the ensemble and of the blend.
"""

import argparse
from contextlib import ExitStack
from unittest import mock

import joblib
import numpy as np
import pandas as pd

from large_in_memory import HELD_ROWS, final_losses, scored
from personas import caps
from personas.engine import delta
from personas.features.rows import Rows
from personas.methods import method_for
from personas.pool.labelled import PoolRows
from personas.pool.large.stream import FOLDS
from personas.store.run_folder import RunFolder
from personas.tasks.splits import fold_of

PATCHES = {
    "whole": {},
    "50,000 rows": {},
    "no categories": {"personas.methods.large_tables.find_categories": lambda *_, **__: ()},
    "48 bins": {f"personas.embedding.{at}.RESOLUTIONS": (16, 48) for at in ("encoder", "network")},
}


def stored_rows(run, train_rows):
    """Return the train, validation and test rows in random order, each with its blocks."""
    table, blocks = delta.read(run.table("rows")), run.part("columns").get().encoding.blocks
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    rows, block = Rows.of(table), table["block"].to_numpy()
    fold = fold_of(table["unit"].to_numpy(), block, FOLDS)
    every = PoolRows(rows.features, rows.label, fold, blocks, seed=0)
    counts = {"train": train_rows, "validation": HELD_ROWS, "test": HELD_ROWS}
    chosen = (np.flatnonzero(table["split"].to_numpy() == name)[:n] for name, n in counts.items())
    return [(every[each], block[each]) for each in chosen]


def measure(location, variant):
    run = RunFolder.open(location)
    method = method_for(run.settled.overridden({"train.anchor": False}))
    parts = stored_rows(run, caps.SMALL_TABLE_ROWS if variant == "50,000 rows" else None)
    with ExitStack() as patches:
        for name, value in PATCHES[variant].items():
            patches.enter_context(mock.patch(name, value))
        examples = scored(parts, method.task, variant != "no categories")
        losses = {variant: final_losses(method, *examples, parts[0][0].blocks)}
        if variant == "whole":
            losses["the encoder of a small table"] = final_losses(method, *examples, None)
    print(losses, flush=True)
    return pd.DataFrame(losses).T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("--variants", nargs="+", choices=PATCHES, default=list(PATCHES))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    cases = (joblib.delayed(measure)(arguments.run, each) for each in arguments.variants)
    print(pd.concat(joblib.Parallel(arguments.jobs)(cases)).to_string())


if __name__ == "__main__":
    main()
