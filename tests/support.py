"""Synthetic tables, and ways to drive the product as a user does."""

import datetime as dt
import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from personas import cli
from personas.monitoring.late_rows import LateRows
from personas.tasks.examples import FOLDS
from personas.tasks.task import Classification, Regression

ROOT = Path(__file__).parents[1]
QUICK = ("--config", ROOT / "conf/quick.yaml")
THREE_CLASSES = Classification(classes=("a", "b", "c"))
TINY_SETTINGS = """
pool:
  algorithms: [lasso, random_forest]
  folds: 2
  grids: {lasso: {alpha: [0.001]}, random_forest: {n_estimators: [10]}}
train: {min_steps: 120, anchor_rounds: 20}
evaluate: {rivals: [average]}
"""


def personas(*arguments):
    assert cli.main(list(map(str, arguments))) == 0


def on_spark():
    """Inside this block, commands run on Spark and not on the `MemoryEngine`."""
    from personas.spark.engine import SparkEngine

    return mock.patch("personas.spark.engine.connect", return_value=SparkEngine())


def refusal(capsys, *arguments):
    """The one line with which a command fails."""
    capsys.readouterr()
    assert cli.main(list(map(str, arguments))) == 1
    lines = capsys.readouterr().err.splitlines()
    assert [line for line in lines if not line.startswith(("[", "  "))] == lines[-1:]
    return lines[-1]


def table(location):
    from personas.spark import engine

    frame = engine.connect().fetch(str(location)).to_pandas()
    return frame.sort_values("row_id", ignore_index=True) if "row_id" in frame else frame


def assert_same(first, second, name, keys=("row_id",)):
    a, b = (table(run / name).sort_values(list(keys), ignore_index=True) for run in (first, second))
    pd.testing.assert_frame_equal(a, b, rtol=1e-9)


def facts(run, stage):
    return json.loads((run / "run.json").read_text())["stages"][stage]


def contents(folder):
    """Every file below it, as one text in lower case."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return "".join(path.read_bytes().decode("latin-1") for path in files).lower()


def text(*cells):
    return pa.array(cells, pa.string())


def public_data(name):
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"needs the public data in ../shared/data ({name})")
    return path


def two_regimes(rows, seed=0):
    """A smooth regime that suits linear models, and a stepped one that suits trees."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-1, 1, (2, rows)).round(4)
    regime = rng.choice(["smooth", "stepped"], rows)
    label = np.where(regime == "smooth", 6 * x + 3 * z, 4 * np.sign(x) * np.sign(z))
    return pd.DataFrame(
        {
            "Loan id": [f"{number:05d}" for number in range(rows)],
            "regime": regime,
            "x": x,
            "z (m)": z,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D"),
            "y": (label + rng.normal(0, 0.1, rows)).round(4),
        }
    )


def awkward_frame():
    """Three rows of the types that only pandas has."""
    return pd.DataFrame(
        {
            "flag": [True, np.nan, False],
            "nullable flag": pd.array([True, None, False], "boolean"),
            "nullable text": pd.array(["a", None, "b"], "string"),
            "nothing": None,
            "arrays": [np.array([1.0, 2]), None, np.array([3, 4])],
            "wait": pd.to_timedelta([60, None, 0.5], "s"),
            "month": pd.PeriodIndex(["2020-01", None, "2020-03"], freq="M"),
            "band": pd.cut([1, np.nan, 7], [0, 5, 10]),
            "sparse": pd.arrays.SparseArray([0, 2, 0]),
            "rooms": [1, None, "3+"],
            "half": np.array([0.5, np.nan, 1], np.float16),
            "ends": [dt.date(2020, 1, 1), None, dt.date(9999, 12, 31)],
        }
    )


def planted_experts(rows, seed=0):
    """Three algorithms, each accurate on its own third of the first feature."""
    rng = np.random.default_rng(seed)
    features = rng.random((rows, 4), np.float32)
    label = 10 * features[:, 1] + rng.normal(0, 0.1, rows)
    expert = (features[:, :1] * 3).astype(int) == np.arange(3)
    misses = np.where(expert, 0.1, 2) * rng.choice([-1, 1], (rows, 3))
    predictions = label[:, None] + misses * rng.uniform(0.8, 1.2, (rows, 3))
    return examples(features, predictions, label)


def examples(features, predictions, label, task=None):
    rows = np.arange(len(label))
    return (task or Regression()).examples(
        features, predictions, label, fold=rows % FOLDS, block=rows
    )


def planted_classifiers(rows, seed=0, task=THREE_CLASSES):
    """Three classifiers, each right on its own third of the first feature, and else guessing."""
    rng = np.random.default_rng(seed)
    features, label = rng.random((rows, 4), np.float32), rng.integers(3, size=rows)
    expert = (features[:, :1] * 3).astype(int) == np.arange(3)
    said = np.where(expert, label[:, None], rng.integers(3, size=(rows, 3)))
    return examples(features, 0.02 + 0.94 * np.eye(3)[said], label.astype(float), task)


def customers(rows, seed=0):
    """About one in eight churns: the young, and those on a monthly plan."""
    rng = np.random.default_rng(seed)
    age, plan = rng.integers(18, 80, rows), rng.choice(["monthly", "yearly"], rows, p=[0.3, 0.7])
    odds = np.exp(2.5 * (plan == "monthly") - 0.06 * age - 0.6)
    return pd.DataFrame(
        {
            "id": [f"c{seed}-{number}" for number in range(rows)],
            "age": age,
            "plan": plan,
            "noise": rng.random(rows).round(5),
            "branch": rng.choice(["<b>North</b>", "South"], rows),
            "churned": np.where(rng.random(rows) < odds / (1 + odds), "yes", "no"),
        }
    )


def prompts(rows, seed=0):
    """A small model that can do only sums, a large one that can do all, and a useless one."""
    rng, subject = np.random.default_rng(seed), np.array(["sums", "law"] * (rows // 2))
    own = {"sums": "add twice divide total equals", "law": "court tenant verdict statute appeal"}
    filler = [f"word{letter}" for letter in "abcdefghijklmnop"]
    texts = [
        " ".join([*rng.choice(own[each].split(), 3), *rng.choice(filler, rng.integers(3, 9))])
        for each in subject
    ]
    chances = {"small": np.where(subject == "sums", 0.95, 0.2), "large": 0.9, "idle": 0.1}
    table = pd.DataFrame({"id": range(rows), "subject": subject, "prompt": texts})
    for (name, chance), price in zip(chances.items(), (1, 10, 3), strict=True):
        table[f"score_{name}"] = (rng.random(rows) < chance).astype(float)
        table[f"cost_{name}"] = price * table["prompt"].str.len() / 50
    return table


def as_log(table, seed=0):
    """One outcome for each of the `prompts`, by a router that gets them the wrong way round."""
    rng, names = np.random.default_rng(seed), np.array(["small", "large", "idle"])
    usual = np.where(table["subject"] == "sums", "large", "small")
    chosen = np.where(rng.random(len(table)) < 0.2, rng.choice(names, len(table)), usual)
    results = {
        part: [table.at[at, f"{part}_{name}"] for at, name in zip(table.index, chosen, strict=True)]
        for part in ("score", "cost")
    }
    chance = 0.2 / 3 + 0.8 * (chosen == usual)
    return table[["id", "prompt"]].assign(llm=chosen, chance=chance, **results)


def solver_runs(rows, seed=0):
    """Runtimes under a cutoff of 100. No feature tells which hard or lucky rows a solver can do."""
    rng = np.random.default_rng(seed)
    kind, luck = rng.choice(["easy", "lucky", "hard"], rows), rng.random(rows) < 0.45
    is_lucky, is_hard = luck & (kind == "lucky"), luck & (kind == "hard")
    times = {
        "time_steady": np.where(is_lucky | is_hard, 100, 25),
        "time_quick": np.where(is_lucky, 0.5, 100),
        "time_deep": np.where(is_hard, 28, 100),
    }
    return pd.DataFrame({"id": range(rows), "kind": kind, **times})


def late_rows(model, rows, each=None, in_time=False):
    """Rows of `two_regimes` as late labels, `each` of them in one update."""
    keys, order = pd.util.hash_array(rows.index.to_numpy()).view(np.int64), np.arange(len(rows))
    known = rows["y"].to_numpy(), np.ones(len(rows)), keys, order // (each or len(rows))
    return LateRows(*model.inputs.read(rows), *known, order.astype(float) if in_time else None)


class Checkpoints:
    """Keeps every state that a training saves, and offers it one to resume from."""

    def __init__(self, resumed=None):
        self.saved, self.resumed = [], resumed

    def get(self):
        return self.resumed

    def put(self, content):
        self.saved.append(content)


def trips(rows, seed=0):
    """The fare is set by the pair of towns, by a shop whose number is a code, and by the load."""
    fixed, rng = np.random.default_rng(99), np.random.default_rng(seed)
    by_route, by_shop = fixed.normal(0, 3, (10, 10)), fixed.normal(0, 2, 200)
    (start, end), shop = rng.integers(10, size=(2, rows)), rng.integers(200, size=rows)
    load = rng.random(rows).round(4)
    fare = by_route[start, end] + by_shop[shop] + 4 * load + rng.normal(0, 0.3, rows)
    towns = np.array([f"town {letter}" for letter in "ABCDEFGHIJ"])
    columns = {"start": towns[start], "end": towns[end], "shop": shop, "load": load}
    return pd.DataFrame({"id": seed * 10**6 + np.arange(rows), **columns, "fare": fare.round(3)})
