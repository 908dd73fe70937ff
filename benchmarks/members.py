"""Measure what each member, the trees, the neighbours and the paper's pairs add to the ensemble.

    python benchmarks/members.py RUN [RUN ...]

Each figure is the change in test loss against the plain ensemble, in percent. The trees and the
neighbours are the run's own, and everything else is fitted again on its stored errors.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from ablation import AsStored, export, exported
from personas.ensemble.weights import ensemble_weights
from personas.methods.fitting import fit
from personas.store import model_files
from personas.store.run_folder import RunFolder
from personas.tasks.probabilities import logits

SHARPNESS = (0, 0.5, 1, 2, 4, 8, 16)


def loss_of(rows, weights, task):
    """The weights are by member, or by row and member."""
    if rows.predictions.ndim == 2:
        return rows.mean(task.loss(rows.label, (rows.predictions * weights).sum(axis=1)))
    scores = (logits(rows.predictions) * weights[..., None]).sum(axis=1)
    return rows.mean(task.loss(rows.label, softmax(scores, axis=1)))


def with_members(kept, method, train, validation, test):
    train, held, test = (
        replace(rows, predictions=rows.predictions[:, kept])
        for rows in (train, validation.examples, test)
    )
    weights = ensemble_weights(train, held, method.task, bool(method.settings.data.time))
    return loss_of(test, weights, method.task)


def weighted_by_pairs(weights, method, train, validation, test):
    """Shift weight to the members that do well on a row's neighbours in the paper's embedding."""
    paper = fit(method, AsStored(train, validation, method.settings, method.task.formula)).selector

    def losses(rows):
        found = np.vstack(
            [near.neighbours.positions for near in paper.look_up(rows.features, None)]
        )
        local = train.errors[found].mean(axis=1) / train.errors.mean(axis=0)
        local /= (local @ weights / weights.sum())[:, None] + 1e-12
        shares = (softmax(np.log(weights + 1e-4) - by * local, axis=1) for by in SHARPNESS)
        return [loss_of(rows, each * weights.sum(), method.task) for each in shares]

    return losses(test)[np.argmin(losses(validation.examples))]


def as_run(model, test):
    selector = model.selector
    blend = selector.decide(test.features, test.predictions).blend
    plain = replace(selector, policy=selector.policy.but(neighbour_share=0))
    trees = plain.decide(test.features, test.predictions).blend
    answers = {"with trees": trees, "with trees and neighbours": blend}
    return {name: test.mean(selector.space.task.loss(test.label, x)) for name, x in answers.items()}


def changes(location):
    with tempfile.TemporaryDirectory() as folder:
        export(location, Path(folder))
        stored = exported(next(Path(folder).iterdir()), {"method": "paper"})
    run = RunFolder.open(location)
    model = model_files.load(model_files.manifest(run.models, run.stages["index"]["model"]))
    names, weights, test = model.pool.names, model.pool.weights, stored[-1]
    every = np.arange(len(names))
    found = as_run(model.as_measured(), test)
    found["weights by row, from pairs"] = weighted_by_pairs(weights, *stored)
    found |= {
        f"without {name}": with_members(np.delete(every, at), *stored)
        for at, name in enumerate(names)
    }
    return 100 * (pd.Series(found) / with_members(every, *stored) - 1)


if __name__ == "__main__":
    table = pd.DataFrame({Path(each).name: changes(each) for each in sys.argv[1:]})
    print(table.assign(mean=table.mean(axis=1)).round(2).to_string())
