"""Route the prompts of public tables under a budget, beside plain routers on the same rows.

    python benchmarks/routing.py WORK TABLE [TABLE ...] [--seeds 0 1 2] [--case full]

A table has `prompt`, `score_*` and perhaps `cost_*`. Every router learns from nine tenths of it,
and all get the same predicted costs. The cases are `full`, `added` and `logged`.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor

from personas.evaluation.off_policy import Log
from personas.monitoring.outcomes import LateOutcomes
from personas.monitoring.revising import revised
from personas.routing.budget import Offers
from routers import Table, train

BATCHES = (20, 200, 1_000)
ADDED, OUTCOMES = 5, 400
EXPLORED, LOGS = 0.1, 100


def full(table):
    """Give each router's gain, and for ours the real cost over the budget where that binds."""
    known, test = ~table.is_test, table.is_test
    ours = train(table).offers(test)
    gains = {"personas": ours, "without the encoder": train(table, uses_encoder=False).offers(test)}
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(table.texts[known])
    tuned = GridSearchCV(Ridge(), {"alpha": [1, 3, 10, 30]}, cv=3)
    plain = {
        "ridge on TF-IDF": (tuned, words.transform(table.texts)),
        "ridge on the embedding": (RidgeCV(np.logspace(-1, 3, 9)), table.vectors),
        "100 nearest neighbours": (KNeighborsRegressor(100), table.vectors),
    }
    for name, (model, inputs) in plain.items():
        expected = model.fit(inputs[known], table.scores[known]).predict(inputs[test])
        gains[name] = Offers(-expected, ours.costs)

    order = np.random.default_rng(table.seed).permutation(test.sum())
    lengths = np.array(list(map(len, table.texts[test])))
    batches = {f"{size} prompts": np.array_split(order, len(order) // size) for size in BATCHES}
    batches["the longest tenth"] = [np.flatnonzero(lengths > np.quantile(lengths, 0.9))]
    overruns = {
        f"cost over budget, {name}": np.mean([_overrun(table, ours, rows) for rows in own])
        for name, own in batches.items()
    }
    return {name: table.gain(each) for name, each in gains.items()} | overruns


def _overrun(table, offers, rows):
    offers, paid = (
        Offers(offers.regrets[rows], offers.costs[rows]),
        table.costs[table.is_test][rows],
    )
    rates = {
        each: offers.rate_for(each) for each in table.budgets if each >= offers.cheapest.mean()
    }
    return np.mean(
        [
            paid[np.arange(len(rows)), offers.ranking(rate)[:, 0]].mean() / budget - 1
            for budget, rate in rates.items()
            if rate or budget == min(rates)
        ]
    )


def added(table):
    """Leave out each of the most used models, and add it from a few of the training prompts."""
    test, every, start = table.is_test, range(len(table.names)), time.process_time()
    offers = train(table).offers(test)
    retraining, whole = time.process_time() - start, table.gain(offers)
    picks = [offers.ranking(offers.rate_for(each))[:, 0] for each in table.budgets]
    found, rng = {}, np.random.default_rng(table.seed)
    for place, new in enumerate(np.argsort(-np.bincount(np.concatenate(picks)))[:ADDED], 1):
        kept = [at for at in every if at != new]
        router, columns = train(table, columns=kept), [*kept, new]
        rows = rng.choice(np.flatnonzero(~test), OUTCOMES, replace=False)
        hidden = np.where(np.equal(columns, new), 0, np.nan)
        results = (each[rows][:, columns] + hidden for each in (table.scores, table.costs))
        names, ones = [table.names[at] for at in columns], np.ones((OUTCOMES, len(columns)))
        late, start = (
            LateOutcomes(names, router.features[rows], *results, ones, ones),
            time.process_time(),
        )
        updated = replace(router, model=revised(router.model, late, router.settings))
        seconds, without = time.process_time() - start, table.gain(router.offers(test), kept)
        found[f"model {place}: gain from retraining"] = whole - without
        found[f"model {place}: gain from the update"] = (
            table.gain(updated.offers(test), columns) - without
        )
        found[f"model {place}: time over retraining's"] = seconds / retraining
    return found


def logged(table):
    """Learn from one outcome a prompt. The logging router gives longer prompts stronger models."""
    test, rng, count = table.is_test, np.random.default_rng(table.seed), len(table.names)
    lengths = np.array(list(map(len, table.texts)))
    favourites = table.scores.mean(axis=0).argsort()[(count - 1) * np.arange(1, 4) // 3]
    usual = favourites[np.searchsorted(np.quantile(lengths, [0.4, 0.75]), lengths)]

    def draw():
        chosen = np.where(
            rng.random(len(usual)) < EXPLORED, rng.integers(count, size=len(usual)), usual
        )
        return np.eye(count, dtype=bool)[chosen], EXPLORED / count + (1 - EXPLORED) * (
            chosen == usual
        )

    ran, chances = draw()
    router, expected = train(table, ran, chances), []
    for at, rows in enumerate((ran & ~test[:, None]).T):
        weight = 1 / chances[rows] / (1 / chances[rows]).mean()
        model = RidgeCV(np.logspace(-1, 4, 11)).fit(
            table.vectors[rows], table.scores[rows, at], weight
        )
        expected.append(model.predict(table.vectors[test]))
    ours = router.offers(test)
    ridge = Offers(-np.column_stack(expected), ours.costs)
    score, cost = table.tested(ran[test].argmax(axis=1))
    picks = ours.ranking(ours.rate_for(cost))[:, 0]

    def holds(own):
        guesses, (again, chance) = router.gaps.guess(router.features[test]), draw()
        results = np.where(again, table.scores, np.nan)[test]
        chance = router.gaps.chances(router.features[test], chance[test])
        _, low, high = Log(results, guesses, chance, np.ones(len(own)), table.unit[test]).value(own)
        return low <= table.tested(own)[0] <= high, high - low

    free, matched = (
        np.mean([holds(own) for _ in range(LOGS)], 0) for own in (router.picks(test), picks)
    )
    return {
        "personas": table.gain(ours),
        "weighted ridge": table.gain(ridge),
        "the logging router's score": score,
        "ours at its cost": table.tested(picks)[0],
        "weighted ridge at its cost": table.tested(ridge.ranking(ridge.rate_for(cost))[:, 0])[0],
        **dict(zip(["interval holds, no budget", "its width"], free, strict=True)),
        **dict(zip(["interval holds, at its cost", "that one's width"], matched, strict=True)),
    }


def main():
    cases = {each.__name__: each for each in (full, added, logged)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--case", choices=cases, default="full")
    arguments = parser.parse_args()
    for path in arguments.tables:
        tables = {seed: Table.read(path, arguments.work, seed) for seed in arguments.seeds}
        figures = pd.DataFrame({seed: cases[arguments.case](each) for seed, each in tables.items()})
        print(path.stem, figures.assign(mean=figures.mean(axis=1)).round(4), sep="\n", flush=True)


if __name__ == "__main__":
    main()
