"""Route the prompts of public tables under a budget, beside five baselines on the same rows.

    python benchmarks/routing.py WORK TABLE [TABLE ...] [--seeds 0 1 2]

A table has `prompt`, `score_*` and `cost_*`. Without costs, prices run from 1 to 10 by mean score.
The method runs in memory, with a run's shares of train, validation and test rows. Baselines learn
from train and validation rows, tune by cross-validation, and get the same predicted costs. WORK
keeps the sentence embeddings, which take the longest.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.optimize import linprog
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor

from personas.config import Settings
from personas.embedding.training_data import InMemory
from personas.features.sentences import SentenceEncoder
from personas.features.text import TextEncoding
from personas.ingest.schema import Column
from personas.methods import method_for
from personas.methods.fitting import fit
from personas.routing.budget import Budgeting, Offers
from personas.tasks.examples import FOLDS, Validation
from personas.tasks.not_run import NotRun

ENCODER = "Xenova/all-MiniLM-L6-v2"
BUDGETS = 21
REMOVED = 0.7


def embed(texts):
    return SentenceEncoder.find(ENCODER).embed(texts)


def our_offers(features, scores, costs, split, unit, seed):
    """For the test rows. `scores` and `costs` are NaN where a model was not run."""
    absent = "not_run" if np.isnan(scores).any() else "failed"
    settings = Settings(seed=seed, data={"scores": ["*"], "text": ["prompt"], "absent": absent})
    task, is_train = (method := method_for(settings)).task, split == "train"
    filled = NotRun.of(scores[is_train]).filled(scores)
    best = filled.max(axis=1)
    regrets = best[:, None] - filled
    rows = task.examples(features, -filled, -best, errors=regrets, fold=unit % FOLDS, block=unit)
    held = rows[split == "validation"]
    data = InMemory(rows[is_train], Validation(held, held.block % 2 == 1), settings, task.formula)
    selector = fit(method, data)
    rule = selector.policy.pick or method.neighbour_rules(selector.space)[0]
    budgeting = Budgeting.fit(rule, features[is_train], costs[is_train])
    asked = features[split == "test"]
    picks = selector.decide(asked, None).ranking[:, 0]
    return replace(selector, budgeting=budgeting).offers(asked), picks


def baselines(texts, vectors, scores, known):
    """Each one's expected scores on the other rows."""
    words = (
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
        .fit(texts[known])
        .transform(texts)
    )
    learners = {
        "ridge on TF-IDF": (GridSearchCV(Ridge(), {"alpha": [1, 3, 10, 30]}, cv=3), words),
        "ridge on the embedding": (RidgeCV(np.logspace(-1, 3, 9)), vectors),
        "100 nearest neighbours": (KNeighborsRegressor(100), vectors),
    }
    return {
        name: model.fit(x[known], scores[known]).predict(x[~known])
        for name, (model, x) in learners.items()
    }


def measure(table, vectors, seed):
    texts, rng = table["prompt"].to_numpy(), np.random.default_rng(seed)
    scores, costs = (
        table.filter(regex=f"^{each}_").sort_index(axis=1).to_numpy(float)
        for each in ("score", "cost")
    )
    if not costs.size:
        costs = scores * 0 + np.linspace(1, 10, scores.shape[1])[scores.mean(0).argsort().argsort()]
    unit = rng.permutation(len(texts))[pd.factorize(texts)[0]]
    split = np.select(
        [unit < 0.1 * len(unit), unit < 0.2 * len(unit)], ["test", "validation"], "train"
    )
    known, column = split != "test", Column(name="prompt", slot="prompt", kind="category")
    plain = (
        TextEncoding.fit(column, texts[known].tolist(), None)
        .encode(texts.tolist())
        .astype(np.float32)
    )
    features = np.hstack([plain, 0.5 + vectors / 2], dtype=np.float32)
    absent = np.where(rng.random(scores.shape) < REMOVED, np.nan, 0)
    ours = {
        "personas": our_offers(features, scores, costs, split, unit, seed),
        "personas, no encoder": our_offers(plain, scores, costs, split, unit, seed),
        "personas, 70% removed": our_offers(
            features, scores + absent, costs + absent, split, unit, seed
        ),
    }
    priced = ours["personas"][0].costs
    theirs = {
        name: (Offers(-expected, priced), expected.argmax(axis=1))
        for name, expected in baselines(texts, vectors, scores, known).items()
    }

    usual, prices = scores[known].mean(axis=0), costs[known].mean(axis=0)
    got, paid, rows = scores[~known], costs[~known], np.arange((~known).sum())
    budgets = np.linspace(prices.min(), prices[usual.argmax()], BUDGETS)
    alone = got.mean(axis=0)

    def mixed(budget):
        """The score of the best fixed shares within a budget."""
        return (
            alone @ linprog(-usual, [prices], [budget * (1 + 1e-9)], [np.ones(len(usual))], [1]).x
        )

    affordable = [
        np.where(prices <= each * (1 + 1e-9), usual, -np.inf).argmax() for each in budgets
    ]
    best, mixing = alone[usual.argmax()], np.mean(list(map(mixed, budgets)))
    records = {
        "random mixing": {"score": mixing, "no budget": best},
        "single best": {"score": alone[affordable].mean(), "no budget": best},
    }
    for name, (offers, free) in (ours | theirs).items():
        rates = np.array(list(map(offers.rate_for, budgets)))
        picks = np.array([offers.ranking(rate)[:, 0] for rate in rates])
        misses = paid[rows, picks].mean(axis=1) / budgets - 1
        records[name] = {
            "score": got[rows, picks].mean(),
            "no budget": got[rows, free].mean(),
            "mean miss": np.abs(misses[rates > 0]).mean(),
            "most over": misses.max(),
        }
    return pd.DataFrame(records).T.assign(gain=lambda found: found["score"] - mixing)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    embedded = joblib.Memory(arguments.work, verbose=0).cache(embed)
    for path in arguments.tables:
        table = pd.read_parquet(path)
        vectors = embedded(table["prompt"].tolist())
        figures = sum(measure(table, vectors, seed) for seed in arguments.seeds) / len(
            arguments.seeds
        )
        print(path.stem, figures.round(4).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
