"""Set a run on a large real table beside one LightGBM that has learnt from the same rows.

    python benchmarks/large.py TABLES WORK CASE... [--export] [--variant NAME FLAG...]

TABLES has NAME_train.parquet and NAME_test.parquet, with the id `key`. A case is such a name:
flights, taxi or flats with random test rows, or with `_later` the latest twentieth, which is run
with --time. `flights_classes` asks whether a flight is over 15 minutes late, and `flights_tenth`
has the earliest tenth of the flights. Such endings can be combined. A variant passes more
flags to `personas run`.

`--export` also tries the default export, which has pooled its rows.

WORK gets the runs and large.json. Finished measurements are kept, so an interrupted benchmark
carries on; start from an empty folder to compare like with like.
"""

import argparse
import json
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import personas
from personas.store import model_files
from watch import watch

LABEL_AND_TIME = {
    "flights": ("delay", "date"),
    "taxi": ("seconds", "picked_up"),
    "flats": ("resale_price", "month"),
}
LATE_MINUTES = 15
STOPPING_ROWS = 30_000
OUTSIDE = {"num_leaves": 255, "feature_fraction": 0.8, "lambda_l2": 1, "verbose": -1}
FOR_NUMBERS = {"objective": "huber", "alpha": 0.3, "metric": "l1", "learning_rate": 0.3}
FOR_CLASSES = {"objective": "binary", "learning_rate": 0.1}


@dataclass(frozen=True)
class Case:
    train: pd.DataFrame
    test: pd.DataFrame
    label: str
    time: str | None  # if the test rows are later
    has_classes: bool

    @classmethod
    def read(cls, tables, name):
        table, *kinds = name.split("_")
        (label, time), stem = LABEL_AND_TIME[table], f"{table}_later" if "later" in kinds else table
        parts = [pd.read_parquet(tables / f"{stem}_{part}.parquet") for part in ("train", "test")]
        if "tenth" in kinds:
            parts = [rows[rows[time] <= parts[0][time].quantile(0.1)] for rows in parts]
        for rows in parts if "classes" in kinds else ():
            rows[label] = np.where(rows[label] > LATE_MINUTES, "late", "on time")
        return cls(*parts, label, time if "later" in kinds else None, "classes" in kinds)

    def loss(self, estimate):
        """Return the MAE, or the log loss of the probabilities of being late."""
        truth, estimate = self.test[self.label].to_numpy(), np.asarray(estimate, float)
        if self.has_classes:
            return float(-np.log(np.where(truth == "late", estimate, 1 - estimate)).mean())
        return float(np.abs(truth - estimate).mean())

    def loss_of(self, selections):
        if self.has_classes:
            return self.loss([each["late"] for each in selections["probabilities"]])
        return self.loss(selections["estimate"])


def outside_model(case):
    """For later rows, the outside model gets the better of with and without the date."""
    tried = [lightgbm_on(case, has_date) for has_date in (True, False)[: 1 + bool(case.time)]]
    return min(tried, key=lambda each: each["loss"])


def lightgbm_on(case, has_date):
    began = time.process_time()
    estimate, rounds = lightgbm_estimates(
        case, FOR_CLASSES if case.has_classes else FOR_NUMBERS, has_date
    )
    return {
        "loss": case.loss(estimate),
        "rounds": rounds,
        "cpu_seconds": time.process_time() - began,
    }


def lightgbm_estimates(case, aim, has_date=True):
    """Fit LightGBM with native categories, stop it on up to 30,000 rows, and refit it on all."""
    train = case.train.sample(frac=1, random_state=0)
    train = train.sort_values(case.time, kind="stable") if case.time else train
    rows = pd.concat([train, case.test], ignore_index=True).drop(columns="key")
    label = rows.pop(case.label)[: len(train)]
    for name in rows.select_dtypes("datetime"):
        at, days = rows[name].dt, (rows[name] - rows[name].min()).dt.total_seconds() / 86_400
        rows[f"{name}_hour"], rows[f"{name}_weekday"] = at.hour + at.minute / 60, at.weekday
        if not case.time or days[: len(train)].max() > 365:
            rows[f"{name}_month"] = at.month
        rows[name] = days
    rows = rows.loc[:, rows.nunique() > 1].drop(columns=[] if has_date else case.time)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("object"), "category"))
    scale = 1 if case.has_classes else (label - label.median()).abs().mean()
    target = (label == "late").astype(float) if case.has_classes else label / scale
    settings = OUTSIDE | aim

    known, cut = rows[: len(train)], len(train) - min(STOPPING_ROWS, round(0.15 * len(train)))
    first = lightgbm.Dataset(known[:cut], target[:cut])
    watched, stop = (
        first.create_valid(known[cut:], target[cut:]),
        lightgbm.early_stopping(50, verbose=False),
    )
    rounds = lightgbm.train(settings, first, 3_000, [watched], callbacks=[stop]).best_iteration
    model = lightgbm.train(settings, lightgbm.Dataset(known, target), rounds)
    return model.predict(rows[len(train) :]) * scale, rounds


def our_run(case, folder, flags):
    """Run the pipeline, and serve the test rows, which it has never been given."""
    shutil.rmtree(folder, ignore_errors=True)
    case.train.to_parquet(source := f"{folder}.parquet", index=False, row_group_size=250_000)
    given = ["--input", source, "--label", case.label, "--id", "key", "--output", folder, *flags]
    parts = watch(
        [sys.executable, "-m", "personas", "run", *given, *["--time", case.time] * bool(case.time)]
    )
    return judged(personas.load(folder), case) | {"parts": parts}


def judged(run, case):
    served, truth = (
        run.predict(case.test.drop(columns=case.label)),
        case.test[case.label].to_numpy(),
    )
    losses = run.frame("metrics").set_index("selector")["loss"]
    return {
        "loss": case.loss_of(served),
        "coverage": None
        if case.has_classes
        else float(((served["lower"] <= truth) & (truth <= served["upper"])).mean()),
        "metrics": losses.filter(["estimate", "single_best", "tuned_boosting"]).to_dict(),
    }


def exported(case, folder):
    """Return the loss of the default export, and of the run's served `gradient_boosting`."""
    from mlflow import pyfunc

    rows, place = case.test.drop(columns=case.label), f"{folder}-export"
    watch([sys.executable, "-m", "personas", "export", "--run", folder, "--output", place])
    model = model_files.load(model_files.manifest(f"{folder}/models"))
    boosted = model.pool.predict_one("gradient_boosting", *model.inputs.read(rows))
    boosted = boosted[:, model.inputs.classes.index("late")] if case.has_classes else boosted
    return {
        "the export's loss": case.loss_of(pyfunc.load_model(place).predict(rows)),
        "tuned_boosting's": case.loss(boosted),
    }


def summary(ours, outside):
    parts = pd.DataFrame(ours["parts"]).T
    return {
        "loss": ours["loss"],
        "LightGBM's": outside["loss"],
        "ratio": ours["loss"] / outside["loss"],
        "coverage": ours["coverage"],
        **{f"measured {name}": loss for name, loss in ours["metrics"].items()},
        **parts[["seconds", "cpu_seconds"]].sum(),
        "LightGBM's cpu_seconds": outside["cpu_seconds"],
        "driver_gigabytes": parts["driver_gigabytes"].max(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--export", action="store_true")
    parser.add_argument("--variant", nargs=argparse.REMAINDER, default=["default"])
    arguments = parser.parse_args()
    (variant, *flags), file = arguments.variant, arguments.work / "large.json"
    arguments.work.mkdir(parents=True, exist_ok=True)
    results = json.loads(file.read_text()) if file.exists() else {}

    def measured(key, measure, *given):
        if key not in results:
            results[key] = measure(*given)
            file.write_text(json.dumps(results))
        return results[key]

    shown = {}
    for name in arguments.cases:
        case, key = Case.read(arguments.tables, name), f"{name}-{variant}"
        ours = measured(key, our_run, case, arguments.work / key, flags)
        shown[name] = summary(ours, measured(name, outside_model, case))
        if arguments.export:
            shown[name] |= measured(f"{key}-export", exported, case, arguments.work / key)
    print(pd.DataFrame(shown).to_string(float_format="{:.5g}".format))


if __name__ == "__main__":
    main()
