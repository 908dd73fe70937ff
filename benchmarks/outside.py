"""Set a run under the squared loss beside a CatBoost that is fitted outside it, on the same rows.

    python benchmarks/outside.py DATA WORK [CASE ...]

A fifth of each table is kept from both. CatBoost has its default settings and native categories.
It stops early on a tenth of its rows, and is then fitted on all of them for that many rounds.
"""

import sys
from pathlib import Path

import pandas as pd
from catboost import CatBoostRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

import personas
from accuracy import CASES, source_of

MOST_LEVELS = 1_000  # a column of text with more is left out


def catboost_estimates(features, label, is_test):
    features = features.loc[:, features.notna().any()]
    texts = features.select_dtypes(exclude="number").fillna("").astype(str)
    texts = texts.loc[:, texts.nunique().between(2, MOST_LEVELS)]
    features = features.select_dtypes("number").join(texts)
    given = features[~is_test], label[~is_test]
    taught, held, taught_label, held_label = train_test_split(*given, test_size=0.1, random_state=0)
    usual = {"cat_features": list(texts), "verbose": False, "allow_writing_files": False}
    model = CatBoostRegressor(3_000, **usual, early_stopping_rounds=100)
    model.fit(taught, taught_label, eval_set=(held, held_label))
    model = CatBoostRegressor(model.tree_count_, model.learning_rate_, **usual).fit(*given)
    return model.predict(features[is_test])


def measure(name, data, work):
    case, rows = CASES[name], pd.read_csv(source_of(name, data, work), low_memory=False)
    dropped = dict(zip(case.arguments[::2], case.arguments[1::2], strict=True)).get("--drop")
    rows = rows.drop(columns=dropped.split(",") if dropped else []).dropna(subset=case.label)
    rows[case.label] = label = pd.to_numeric(rows[case.label].astype(str).str.strip(" %"))
    is_test, features = (
        rows.index.isin(rows.sample(frac=0.2, random_state=0).index),
        rows.drop(columns=case.label),
    )
    run = personas.run(rows[~is_test], label=case.label, loss="squared", output=work / name)
    estimates = (
        run.predict(features[is_test])["estimate"],
        catboost_estimates(features, label, is_test),
    )
    ours, theirs = (root_mean_squared_error(label[is_test], each) for each in estimates)
    print(f"| {name} | {ours:.5g} | {theirs:.5g} | {ours / theirs:.3f} |", flush=True)


if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    print("| Table | Our RMSE | CatBoost's | Ratio |\n|---|---|---|---|")
    for name in sys.argv[3:] or list(CASES)[:5]:
        measure(name, data, work)
