"""Train routers in memory as a run would, and score them over a range of budgets."""

from dataclasses import dataclass, replace
from functools import cached_property

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.optimize import linprog

from personas.config import Settings
from personas.embedding.training_data import InMemory
from personas.features.encoding import Encoding
from personas.features.inputs import InputRecord
from personas.features.sentences import SentenceEncoder
from personas.ingest.schema import Column, Schema
from personas.methods import method_for
from personas.methods.completing import with_held_rows, with_refitted_router
from personas.methods.fitting import fit
from personas.model.predictor import Predictor
from personas.monitoring.monitor import Monitor
from personas.pool.pool import Pool
from personas.routing.budget import Budgeting
from personas.tasks.examples import FOLDS, Validation
from personas.tasks.not_run import MOST_WEIGHT, NotRun

ENCODER = "Xenova/all-MiniLM-L6-v2"
BUDGETS = 21
PROMPT = Column(name="prompt", slot="prompt", kind="category", declared=True, is_text=True)


def embed(texts):
    return SentenceEncoder.find(ENCODER).embed(texts)


@dataclass(frozen=True)
class Table:
    """Hold a public table, split by one seed. Without costs, prices run from 1 to 10 by score."""

    texts: np.ndarray
    vectors: np.ndarray
    names: list[str]
    scores: np.ndarray
    costs: np.ndarray
    seed: int

    @classmethod
    def read(cls, path, work, seed):
        """`work` keeps the sentence embeddings, which take the longest."""
        table = pd.read_parquet(path)
        scores, costs = (table.filter(regex=f"^{n}_").sort_index(axis=1) for n in ("score", "cost"))
        if costs.empty:
            costs = scores * 0 + 1 + 9 * (scores.mean().rank() - 1) / (scores.shape[1] - 1)
        texts = table["prompt"].tolist()
        vectors = joblib.Memory(work, verbose=0).cache(embed)(texts)
        names = [name.removeprefix("score_") for name in scores]
        results = (each.to_numpy(float) for each in (scores, costs))
        return cls(np.array(texts, object), vectors, names, *results, seed)

    @cached_property
    def unit(self):
        order = np.random.default_rng(self.seed).permutation(len(self.texts))
        return order[pd.factorize(self.texts)[0]]

    @property
    def is_test(self):
        return self.unit < 0.1 * len(self.unit)

    @property
    def is_train(self):
        return self.unit >= 0.2 * len(self.unit)

    @property
    def budgets(self):
        usual, prices = (each[~self.is_test].mean(axis=0) for each in (self.scores, self.costs))
        return np.linspace(prices.min(), prices[usual.argmax()], BUDGETS)

    def tested(self, picks):
        """Return the mean score and cost of picks for the test rows."""
        at = np.flatnonzero(self.is_test), picks
        return self.scores[at].mean(), self.costs[at].mean()

    def gain(self, offers, columns=None):
        """Return the mean score over the budgets, less that of the best fixed shares."""
        columns = np.arange(len(self.names)) if columns is None else np.asarray(columns)
        picks = (offers.ranking(offers.rate_for(each))[:, 0] for each in self.budgets)
        return np.mean([self.tested(columns[each])[0] for each in picks]) - self.random_mixing

    @cached_property
    def random_mixing(self):
        usual, prices = (each[~self.is_test].mean(axis=0) for each in (self.scores, self.costs))
        shares = (
            linprog(-usual, [prices], [each * (1 + 1e-9)], [np.ones(len(usual))], [1]).x
            for each in self.budgets
        )
        return np.mean([self.scores[self.is_test].mean(axis=0) @ each for each in shares])


@dataclass(frozen=True)
class Router:
    model: Predictor
    settings: Settings
    features: np.ndarray  # of all the table's rows
    gaps: NotRun | None

    def offers(self, rows):
        return self.model.selector.offers(self.features[rows])

    def picks(self, rows):
        return self.model.selector.decide(self.features[rows], None).ranking[:, 0]


def train(table, ran=None, chances=None, columns=None, uses_encoder=True):
    """Learn from all but the test rows. In a log, `ran` marks the results that exist."""
    columns = list(range(len(table.names))) if columns is None else columns
    hidden = 0 if ran is None else np.where(ran, 0, np.nan)
    scores, costs = ((each + hidden)[:, columns] for each in (table.scores, table.costs))
    data = {"scores": ["*"], "text": ["prompt"], "absent": "failed" if ran is None else "not_run"}
    method = method_for(settings := Settings(seed=table.seed, data=data))
    is_train, is_known = table.is_train, ~table.is_test

    cells = pa.table({"prompt": table.texts})
    encoding = Encoding.fit(cells.filter(is_train), [PROMPT], len(cells), results=scores[is_train])
    more = [0.5 + table.vectors / 2] if uses_encoder else []
    features = np.hstack([encoding.transform(cells), *more], dtype=np.float32)

    gaps = (
        None if ran is None else NotRun.of(features[is_train], scores[is_train], chances[is_train])
    )
    filled = gaps.filled(features, scores, chances, MOST_WEIGHT) if gaps else scores
    parts = {"fold": table.unit % FOLDS, "block": table.unit}
    best = filled.max(axis=1)
    rows = method.task.examples(features, filled, best, errors=best[:, None] - filled, **parts)
    held = rows[is_known & ~is_train]
    validation = Validation(held, held.block % 2 == 1)
    selector = fit(
        method, InMemory(rows[is_train], validation, settings, "regret", gaps=gaps)
    ).selector
    selector = with_refitted_router(with_held_rows(selector, held), method, rows[is_known])

    rule, lengths = selector.policy.for_offers, encoding.text_lengths
    budgeting = Budgeting.fit(rule, features[is_train], costs[is_train], lengths)
    monitor = Monitor(held.features, pa.table({}), held.label, held.weight, held.features)
    selector = replace(selector, budgeting=budgeting, monitor=monitor)
    inputs = InputRecord(table=Schema(columns=(PROMPT,)), encoding=encoding)
    pool = Pool(dict.fromkeys(table.names[at] for at in columns))
    return Router(Predictor(inputs, pool, selector), settings, features, gaps)
