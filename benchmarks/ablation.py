"""Measure what the encoder, the mining and the base model each add, on finished runs' errors.

    python benchmarks/ablation.py export FOLDER RUN [RUN ...]
    python benchmarks/ablation.py run FILE [FILE ...] [--variants ...] [--seeds 0 1 2] [--jobs 2]

`export` needs Spark, and writes one file a run. `run` does not, and trains on a GPU if there is
one. A seed changes the training, and not the split or the pool.
"""

import argparse
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from personas.config_loading import load_settings
from personas.embedding.encoder import Encoder
from personas.embedding.training_data import InMemory
from personas.engine import delta
from personas.engine.hashing import xxhash64
from personas.ensemble.baselines import ErrorForest
from personas.methods import method_for
from personas.methods.deciding import baseline_answers
from personas.methods.fitting import fit
from personas.store.run_folder import RunFolder
from personas.tasks.examples import Validation

VARIANTS = {
    "informed": {},
    "no-encoder": {"train.space": {"learnt": 0, "features": 1}},
    "no-mining": {},
    "no-anchor": {"train.anchor": False},
    "route": {"method": "route"},
    "error_forest": {},
}


class AsStored(InMemory):
    @property
    def reference(self):
        return self.validation.examples if self.settings.data.time else self.known


class Unmined(AsStored):
    """To the miner every row lies at the same point, so all batches are random ones."""

    def batches(self, ends, columns):
        draw, population = super().batches(ends, columns)
        blind = Encoder([np.zeros((1, columns))], [np.zeros(1)])

        def at_random(plan):
            count = len(plan.encoders)
            centres, limit = [np.zeros((len(plan.centres[0]), 1))] * count, np.ravel(plan.limits)[0]
            return draw(replace(plan, encoders=[blind] * count, centres=centres, limits=limit))

        return at_random, population


def export(location, folder):
    run = RunFolder.open(location)
    classes, table = run.part("columns").get().classes, delta.read(run.table("errors"))
    table = table.take(np.argsort(xxhash64(table["row_id"].cast("string")))[:1_000_000])
    arrays = vars(method_for(run.settled, classes).task.examples_in(table))
    del arrays["errors"], arrays["answered"]
    np.savez_compressed(
        folder / f"{Path(location).name}.npz",
        **arrays | {"predictions": arrays["predictions"].astype(np.float32)},
        split=table["split"].to_numpy().astype(str),
        calibrates=np.unique(table["unit"].to_numpy(), return_inverse=True)[1] % 2 == 1,
        about=json.dumps([run.settled.model_dump_json(), classes]),
    )


def exported(file, flags):
    """Return the method under these flags, and the train, validation and test rows."""
    stored = dict(np.load(file))
    split, calibrates = stored.pop("split"), stored.pop("calibrates")
    given, classes = json.loads(str(stored.pop("about")))
    settings = load_settings(given, flags=flags)
    task = (method := method_for(settings, tuple(classes))).task
    rows = task.examples(stored.pop("features"), stored.pop("predictions").astype(float), **stored)
    validation = Validation(rows[split == "validation"], calibrates[split == "validation"])
    return method, rows[split == "train"], validation, rows[split == "test"]


def measure(file, variant, seed):
    """Percent below the single best, on test rows."""
    flags = {"seed": seed, "method": "informed", **VARIANTS[variant]}
    method, train, validation, test = exported(file, flags)
    task, settings = method.task, method.settings
    data = (Unmined if variant == "no-mining" else AsStored)(
        train, validation, settings, task.formula
    )
    if variant == "error_forest":
        forest = ErrorForest.fitting(train, settings.evaluate.forest_rows, seed).here()
        answers = baseline_answers({"personas": forest}, test)
    else:
        selector = fit(method, data).selector
        answers = selector.own_answers(selector.decide(test.features, test.predictions), test)
    best = test.mean(test.errors[:, task.single_best(data.reference).best])
    figures = {
        name: 100 * (1 - test.mean(answers[name].losses(test, task)) / best)
        for name in ("personas", "blend")
        if name in answers
    }
    print(file.stem, variant, seed, *(f"{each:.2f}" for each in figures.values()), flush=True)
    return {"table": file.stem, "variant": variant, **figures}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["export", "run"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.command == "export":
        for location in arguments.paths[1:]:
            export(str(location), arguments.paths[0])
        return
    cases = product(arguments.paths, arguments.variants, arguments.seeds)
    records = joblib.Parallel(arguments.jobs)(joblib.delayed(measure)(*case) for case in cases)
    print(pd.DataFrame(records).groupby(["variant", "table"]).mean().unstack().round(1).to_string())


if __name__ == "__main__":
    main()
