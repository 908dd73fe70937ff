"""Train the method for large tables in memory, on the GPU if there is one, and time it.

    python benchmarks/large_in_memory.py TABLE.parquet LABEL

It needs neither Spark nor Java. The pool is the network and LightGBM, fitted as the pipeline fits
them. The label is a number, and 40,000 random rows each are held out to validate and to test.
"""

import argparse
import time
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from personas import caps, gpu, threads
from personas.config import Settings
from personas.embedding.training_data import InMemory, Large
from personas.ensemble.weights import ensemble_weights
from personas.features.categories import find_categories
from personas.features.frame_columns import FrameColumns
from personas.methods import method_for
from personas.methods.deciding import losses_on
from personas.methods.fitting import fit
from personas.pool.built_in import STRONG
from personas.pool.candidates import Candidate
from personas.pool.fitting import PoolFitter
from personas.pool.labelled import PoolRows
from personas.pool.large.screening import misleading_categories
from personas.pool.large.stream import FOLDS, HELD, RowStream, packed
from personas.tasks.examples import Validation, by_fold
from personas.tasks.splits import HASH_BLOCKS

MEMBERS = ("mlp", "gradient_boosting")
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


def scored(parts, task, has_categories=True):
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
    tried = next(stream.shares()).only(slice(caps.SCREENING_ROWS))
    misleading = misleading_categories(tried, stream.categories, stream.rows, classes=0)
    stream = replace(stream, misleading=misleading)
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


def final_losses(method, train, held, test, blocks):
    """Return the ensemble's loss and the blend's. Without `blocks`, the table counts as small."""
    weights, validation = (
        ensemble_weights(held, None, method.task),
        Validation(held, held.block % 2 == 1),
    )
    large = blocks and Large(blocks, has_strong_members=True, network=0)
    given = train, validation, method.settings, method.task.formula, weights, True
    selector = fit(method, Stored(*given, described=large)).selector
    return {
        "ensemble": test.mean(method.task.loss(test.label, test.predictions @ weights)),
        "blend": test.mean(losses_on(selector, {}, test)["blend"]),
    }


def read(location, label):
    """Return the train, validation and test rows in random order, each with its blocks."""
    frame = pd.read_parquet(location).sample(frac=1, random_state=0, ignore_index=True)
    known, order = frame.pop(label).to_numpy(float), np.arange(len(frame))
    inputs = FrameColumns.of(frame[: caps.ENCODING_ROWS]).learnt(order[: caps.ENCODING_ROWS])
    rows = PoolRows(inputs.read(frame)[0], known, order % FOLDS, inputs.encoding.blocks, seed=0)
    parts = np.split(order, [-2 * HELD_ROWS, -HELD_ROWS])
    return [(rows[each], each // FOLDS % HASH_BLOCKS) for each in parts]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table")
    parser.add_argument("label")
    arguments = parser.parse_args()
    parts = read(arguments.table, arguments.label)
    method = method_for(Settings(loss="absolute", train={"anchor": False}))
    has_gpu, rows = gpu.is_usable("PyTorch", "auto"), len(parts[0][0])
    with threads.for_rows(rows), gpu.lending(0 if has_gpu else None):
        began = time.perf_counter()
        examples = scored(parts, method.task)
        fitted = time.perf_counter()
        losses = final_losses(method, *examples, parts[0][0].blocks)
    print(
        f"{rows:,} train rows on the {'GPU' if has_gpu else 'CPU'}. The members took "
        f"{fitted - began:.0f} s, for an MAE of {losses['ensemble']:.5g}. The neighbours took "
        f"{time.perf_counter() - fitted:.0f} s more, for {losses['blend']:.5g}."
    )


if __name__ == "__main__":
    main()
