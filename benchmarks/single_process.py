"""The published method in one process: pandas, scikit-learn, torch and a ball tree.

    python benchmarks/single_process.py LOANS.csv RUN

It is vectorised, and uses every core where its libraries can. Fitting the pool is no part of the
comparison, so the regressors, and the codes and ranges that they expect, come from RUN.
"""

import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from sklearn.neighbors import NearestNeighbors
from torch import nn

from personas.embedding import pair_rules, performance
from personas.embedding.losses import contrastive
from personas.embedding.pair_training import batch_pairs
from personas.methods import method_for
from personas.methods.method import training_settings
from personas.neighbours import rules
from personas.store.run_folder import RunFolder
from references import BATCH_ROWS, announce

K = 128


def parsed(cells, kind):
    if cells.dtype != object:
        return cells.astype(float)
    codes, values = pd.factorize(cells)
    values = pd.Series(values).str.strip().str.lower()
    if kind == "date":
        values = (pd.to_datetime(values, format="%b-%Y") - pd.Timestamp(0)).dt.days
    elif kind == "number":
        values = pd.to_numeric(values.str.rstrip("%"), errors="coerce")
    return values.reindex(codes)


def trained(features, pairs, positive, settings):
    layers = [nn.Linear(features.shape[1], 40), nn.ReLU(), nn.Linear(40, 20), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(20, 20), nn.ReLU(), nn.Linear(20, 8))
    optimiser = torch.optim.Adam(network.parameters(), settings.learning_rate / 3, fused=True)
    size = batch_pairs(settings, len(pairs), features.device)
    for _ in range(round(settings.epochs)):
        for batch in torch.randperm(len(pairs)).split(size):
            ends = network(features[pairs[batch]])
            loss = contrastive(ends[:, 0], ends[:, 1], positive[batch], settings.margin)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return network


def in_batches(work, rows):
    starts = range(0, len(rows), BATCH_ROWS)
    return np.concatenate([work(rows[start : start + BATCH_ROWS]) for start in starts])


def main(source, run):
    stored = RunFolder.open(run)
    settings, pool = stored.settings, stored.part("pool").get()
    encoding = stored.part("columns").get().encoding
    sizes = stored.stages["prepare"]["splits"]

    announce("prepare")
    table = pd.read_csv(source, low_memory=False)
    columns = {c.slot: pa.array(parsed(table[c.name], c.kind)) for c in encoding.columns}
    rows = np.random.default_rng(0).permutation(len(table))[sizes["pool"] :]
    features = encoding.transform(pa.table(columns))[rows]
    label = parsed(table[settings.data.label], "number").to_numpy()[rows]
    train, test = slice(sizes["train"]), slice(-sizes["test"], None)
    del table, columns

    announce("score")
    predictions = in_batches(lambda batch: pool.predict(batch, pd.DataFrame()), features)
    errors = np.abs(predictions - label[:, None])

    announce("pairs")
    bounds = label[train].min(), label[train].max()
    vectors = performance.vectors("riip_mpre", errors[train], label[train], bounds, 1)
    pairs, positive = pair_rules.draw_pairs(vectors, features[train], settings.pairs, seed=0)

    announce("train")
    inputs = torch.from_numpy(features)
    network = trained(
        inputs,
        torch.tensor(pairs),
        torch.tensor(positive).float(),
        training_settings(method_for(settings)),
    )

    announce("index")
    with torch.no_grad():
        embedding = network(inputs).numpy()
    tree = NearestNeighbors(n_neighbors=K, algorithm="ball_tree", n_jobs=-1).fit(embedding[train])

    announce("select")
    picks = in_batches(
        lambda batch: rules.vote(errors[tree.kneighbors(batch, return_distance=False)])[:, 0],
        embedding[test],
    )
    print(f"{len(pairs):,} pairs; MAE {errors[test][np.arange(len(picks)), picks].mean():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
