"""Measure what rows, categories, resolution and real neighbours each add on a large table.

    python benchmarks/large_ablation.py RUN [--variants ...] [--jobs 2]

It needs no Spark. It takes the rows of a finished run of `large.py`, fits the network and LightGBM
as the pipeline does, and learns the neighbours' correction. Each variant leaves out one part. The
figures are test losses of the ensemble and of the blend.
"""

import argparse
from contextlib import ExitStack
from dataclasses import dataclass, replace
from unittest import mock

import joblib
import numpy as np
import pandas as pd

from personas import caps
from personas.embedding.training_data import InMemory, Large
from personas.engine import delta
from personas.ensemble.weights import ensemble_weights
from personas.features.categories import find_categories
from personas.features.rows import Rows
from personas.methods import method_for
from personas.methods.deciding import losses_on
from personas.methods.fitting import fit
from personas.pool.built_in import STRONG
from personas.pool.candidates import Candidate
from personas.pool.fitting import PoolFitter
from personas.pool.labelled import PoolRows
from personas.pool.large.stream import FOLDS, HELD, RowStream, packed
from personas.store.run_folder import RunFolder
from personas.tasks.examples import Validation, by_fold
from personas.tasks.splits import fold_of

MEMBERS = ("mlp", "gradient_boosting")
PATCHES = {
    "whole": {},
    "50,000 rows": {},
    "no categories": {"personas.methods.large_tables.find_categories": lambda *_, **__: ()},
    "48 bins": {f"personas.embedding.{at}.RESOLUTIONS": (16, 48) for at in ("encoder", "network")},
}
HELD_ROWS = 40_000


@dataclass
class Stored(InMemory):
    described: Large | None = None

    @property
    def large(self):
        return self.described

    @property
    def reference(self):
        return self.validation.examples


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


def scored(parts, task, has_categories):
    """Fit the members, and return each part's rows with the answers of models that never saw it."""
    (train, _), (validation, _), _ = parts
    shards = packed(train.features, train.label, np.ones(len(train)), train.fold)
    found = find_categories(train.features, train.label, train.blocks, has_classes=False)
    stream = RowStream(
        lambda: iter(np.array_split(shards, 20)),
        dict(enumerate(np.bincount(train.fold))),
        found if has_categories else (),
        caps.SHARE_ROWS,
    )
    members = [Candidate(name, {}, STRONG[name]).on(stream) for name in MEMBERS]
    sample = train[: caps.SMALL_TABLE_ROWS]
    fitted = PoolFitter(task).cross_fit(members, sample, range(FOLDS), validation).values()

    def examples(rows, block):
        def answers(fold, chosen):
            models = (each.whole if fold == HELD else each.models[fold] for each in fitted)
            return np.column_stack([each.predict(rows.features[chosen]) for each in models])

        predictions = by_fold(rows.fold if rows is train else np.full(len(rows), HELD), answers)
        return task.examples(rows.features, predictions, rows.label, fold=rows.fold, block=block)

    return [examples(*part) for part in parts]


def measure(location, variant):
    run = RunFolder.open(location)
    method = method_for(run.settled.overridden({"train.anchor": False}))
    parts = stored_rows(run, caps.SMALL_TABLE_ROWS if variant == "50,000 rows" else None)
    with ExitStack() as patches:
        for name, value in PATCHES[variant].items():
            patches.enter_context(mock.patch(name, value))
        train, held, test = scored(parts, method.task, variant != "no categories")
        weights = ensemble_weights(held, None, method.task)
        validation = Validation(held, held.block % 2 == 1)
        data = Stored(train, validation, method.settings, method.task.formula, weights, True)
        large = Large(parts[0][0].blocks, has_strong_members=True, network=0)
        ways = {variant: replace(data, described=large)}
        if variant == "whole":
            ways["the encoder of a small table"] = data
        ensemble = test.mean(method.task.loss(test.label, test.predictions @ weights))
        blends = {
            name: test.mean(losses_on(fit(method, each).selector, {}, test)["blend"])
            for name, each in ways.items()
        }
    print(variant, ensemble, blends, flush=True)
    return pd.DataFrame({"ensemble": ensemble, "blend": blends})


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
