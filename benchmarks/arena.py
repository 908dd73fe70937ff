"""Set the default run beside the published results of TabArena (Erickson et al., 2025).

    python benchmarks/arena.py DATA WORK [TABLE ...] [--seeds 0 1 2] [--in-memory]

DATA holds `arena/`. Each table is learnt from folds 1 and 2 and tested on fold 0, through the
pipeline or else by the estimators. A number has `--loss squared`, since its measure is the RMSE.
WORK keeps each table's result, so that the benchmark can be stopped and resumed.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import personas
from watch import Meter

REFERENCE = "CAT (tuned + ensemble)"


def through_the_pipeline(train, test, label, has_classes, folder, seed):
    loss = "log" if has_classes else "squared"
    run = personas.run(train, label=label, loss=loss, output=folder, settings={"seed": seed})
    chosen = run.predict(test)
    if not has_classes:
        return chosen
    probabilities = pd.DataFrame(chosen["probabilities"].tolist(), test.index)
    return probabilities.rename(columns=str.casefold)


def in_memory(train, test, label, has_classes, folder, seed):
    features, new = (each.drop(columns=label, errors="ignore") for each in (train, test))
    if not has_classes:
        model = personas.PersonaRegressor(loss="squared", random_state=seed)
        return model.fit(features, train[label]).select(new)
    model = personas.PersonaClassifier(random_state=seed).fit(features, train[label])
    names = [str(each).casefold() for each in model.classes_]
    return pd.DataFrame(model.predict_proba(new), test.index, names)


def measure(case, data, work, fit, seed):
    rows = pd.read_parquet(data / "arena" / f"{case.Index}.parquet")
    is_test, has_classes = rows.pop("fold") == 0, case.metric == "auc"
    test = rows[is_test].reset_index(drop=True)
    label, folder = test.pop(case.label), work / f"{case.Index}.{seed}"
    with Meter() as meter:
        answers = fit(rows[~is_test], test, case.label, has_classes, folder, seed)
    result = {name: meter.parts["start"][name] for name in ("seconds", "cpu_seconds")}
    if has_classes:
        positive = answers.columns[0]
        is_positive = label.astype(str).str.casefold() == positive
        return result | {"error": 1 - roc_auc_score(is_positive, answers[positive])}
    covered = label.between(answers["lower"], answers["upper"]).mean()
    return result | {
        "error": root_mean_squared_error(label, answers["estimate"]),
        "coverage": covered,
    }


def summary(results, cases, published):
    table = pd.DataFrame.from_dict(results, orient="index")
    for name, error in table["error"].items():
        others = published[cases.at[name, "tabarena_name"]]
        table.loc[name, ["to_catboost", "ahead_of"]] = (
            error / others[REFERENCE],
            (others > error).mean(),
        )
    errors = published.unstack().loc[cases.loc[table.index, "tabarena_name"]]
    ranked = standings(errors.assign(personas=table["error"].to_numpy()))
    return (
        f"{table.to_string(float_format='{:.4g}'.format)}\n\n{ranked.round(3).to_string()}\n\n"
        f"Ahead of {table['ahead_of'].mean():.0%} of the published methods."
    )


def standings(errors):
    """Rank the methods that have a result on every table, by their geometric mean."""
    errors = errors.dropna(axis=1)
    ratios = np.exp(np.log(errors.div(errors[REFERENCE], axis=0)).mean())
    ahead = errors.gt(errors["personas"], axis=0).sum()
    table = pd.DataFrame({"to_catboost": ratios, "tables_we_win": ahead})
    return table.sort_values("to_catboost")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("tables", nargs="*", help="default: all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="whose mean is shown")
    parser.add_argument("--in-memory", action="store_true")
    arguments = parser.parse_args()
    data, fit = arguments.data, in_memory if arguments.in_memory else through_the_pipeline
    cases = pd.read_csv(data / "arena/tables.csv", index_col="table")
    published = pd.read_csv(data / "arena/published.csv.gz", index_col=["tabarena_name", "method"])

    (work := arguments.work / fit.__name__).mkdir(parents=True, exist_ok=True)
    results = {}
    for case in cases.loc[arguments.tables or cases.index].itertuples():
        by_seed = []
        for seed in arguments.seeds:
            if not (kept := work / f"{case.Index}.{seed}.json").exists():
                kept.write_text(json.dumps(measure(case, data, work, fit, seed)))
            by_seed.append(json.loads(kept.read_text()))
        results[case.Index] = pd.DataFrame(by_seed).mean().to_dict()
    print(summary(results, cases, published["error"]))


if __name__ == "__main__":
    main()
