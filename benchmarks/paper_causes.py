"""Find what the published method's gain depends on: the pool, the margins, the steps or the rows.

    python benchmarks/paper_causes.py RUN [RUN ...]

Each RUN is one that paper.py left. The method is trained again in memory, on its stored errors. A
figure is the percent below that pool's single best on test rows, as the mean of the runs.
"""

import sys

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor

import personas
from personas.config_loading import load_settings
from personas.embedding.training_data import InMemory
from personas.ensemble.baselines import ErrorForest
from personas.methods import method_for
from personas.methods.fitting import fit
from personas.neighbours.rules import NeighbourRule
from personas.store.settings_files import read_config
from personas.tasks.examples import FOLDS, Validation

KS, SPLITS = (3, 16, 128), ("train", "validation", "test")
SETTINGS = load_settings(read_config("paper"))
IN_MEMORY = ["pairs.per_row=16", "train.min_steps=5000"]  # fewer pairs, for the pipeline's steps
QUANTILES = {"pairs.features": {}, "pairs.performance": {}}


def read(folder):
    """Return the rows, with each algorithm's predictions. `twin` is CatBoost with another seed."""
    run = personas.load(folder)
    rows = run.frame("rows").sort_values("row_id").set_index("row_id")
    pool, rows = rows[rows["split"] == "pool"], rows[rows["split"] != "pool"]
    given = run.frame("errors").set_index("row_id").loc[rows.index, "predictions"]
    chosen = {name: only for name, [only] in SETTINGS.pool.grids["catboost"].items()}
    twin = CatBoostRegressor(random_seed=99, verbose=False, allow_writing_files=False, **chosen)
    twin.fit(np.stack(pool["features"]), pool["label"])
    return rows, pd.DataFrame(given.tolist()).assign(twin=twin.predict(np.stack(rows["features"])))


def gains(rows, predictions, flags=None, share=1):
    method = method_for(load_settings(read_config("paper"), IN_MEMORY, flags))
    parts = {"fold": rows["unit"].to_numpy() % FOLDS, "block": rows["block"].to_numpy()}
    features, label = np.stack(rows["features"]), rows["label"].to_numpy()
    every = method.task.examples(features, predictions.to_numpy(), label, **parts)
    train, held, test = (every[rows["split"].eq(each).to_numpy()] for each in SPLITS)
    train, validation = train[: round(share * len(train))], Validation(held, held.block % 2 == 1)
    selector = fit(
        method, InMemory(train, validation, method.settings, method.task.formula)
    ).selector
    chunks = list(selector.look_up(test.features, None))

    def by(rule, k):
        rule = NeighbourRule(rule=rule, k=k)
        return np.vstack([near.ranking(rule, selector.policy) for near in chunks])

    forest = ErrorForest.fitting(train, SETTINGS.evaluate.forest_rows, 0).here()
    rankings = {f"k = {k}": by("vote", k) for k in KS} | {
        "mean error, k = 128": by("mean_error", 128),
        "error forest": forest.answer(test.features, None).algorithms,
        "oracle": test.errors.argsort(axis=1),
    }
    best, second = test.mean(test.errors)[train.mean(train.errors).argsort()[:2]]
    found = {name: 1 - test.mean(test.errors_by(each)) / best for name, each in rankings.items()}
    return 100 * pd.Series({"runner-up": 1 - second / best} | found)


def causes(folder):
    rows, predictions = read(folder)
    eight = predictions.drop(columns="twin")
    ranked = eight.sub(rows["label"].to_numpy(), axis=0).abs().mean().sort_values().index
    return pd.DataFrame(
        {
            "as published": gains(rows, eight),
            "margins by quantile": gains(rows, eight, QUANTILES),
            "four times the steps": gains(rows, eight, {"train.min_steps": 20_000}),
            "a quarter of the rows": gains(rows, eight, share=0.25),
            "the best two alone": gains(rows, eight[ranked[:2]], QUANTILES),
            "without the runner-up": gains(rows, eight.drop(columns=ranked[1])),
            "two CatBoosts alone": gains(rows, predictions[["catboost", "twin"]], QUANTILES),
        }
    ).T


if __name__ == "__main__":
    print((sum(map(causes, sys.argv[1:])) / len(sys.argv[1:])).round(1).to_string())
