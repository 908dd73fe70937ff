"""Time each feature through each interface, beside a floor from the same run.

    python benchmarks/interfaces.py DATA WORK [CASE ...] [--rows 1 1000 100000] [--spark]

The cases are numbers, classes, text, a router and solvers. Each gets one training with the demo's
settings, which WORK keeps. New rows are drawn from those that the training did not get, with
repeats where there are too few. `--spark` adds `Run.select` and the transformer.

A model makes the copy behind its reasons only once, and that is not counted. Each time has a floor:
- In memory, it is the served members' bare `predict` on an array, and the index's bare search.
- A command adds a new Python that imports the libraries and copies the file to Delta.
- On Spark, Spark's copy of the rows to Delta is added instead.
"""

import argparse
import logging
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import joblib
import pandas as pd
from mlflow import pyfunc

import personas
from personas import threads
from personas.ingest.scenarios import read_scenario
from personas.store import model_files

TRAINED_ROWS = 8_000
COPY = """
import sys, deltalake, faiss, lightgbm, pandas, pyarrow.csv
options = pyarrow.csv.ParseOptions(newlines_in_values=True)
rows = pyarrow.csv.read_csv(sys.argv[1], parse_options=options)
filled = [each.name for each in rows.schema if each.type != pyarrow.null()]
deltalake.write_deltalake(sys.argv[2], rows.select(filled), mode="overwrite")
"""


@dataclass
class Case:
    table: pd.DataFrame
    roles: dict
    estimator: object
    extras: dict = field(default_factory=dict)  # what else is asked of it, by the feature's name

    @cached_property
    def parts(self):
        rows = self.table.sample(frac=1, random_state=0, ignore_index=True)
        cut = min(TRAINED_ROWS, int(0.8 * len(rows)))
        return rows[:cut].rename_axis("key").reset_index(), rows[cut:]

    def new_rows(self, count):
        rows = self.parts[1].sample(count, replace=count > len(self.parts[1]), random_state=0)
        return rows.assign(key=range(10**6, 10**6 + count)).reset_index(drop=True)

    def features_and_target(self, rows):
        results = rows.filter(regex="^(score|cost|time)_")
        target = rows[self.roles["label"]] if "label" in self.roles else results
        known = [self.roles.get("label"), "key", *results]
        target = -results.filter(like="score_") if "scores" in self.roles else target
        return rows.drop(columns=known, errors="ignore"), target


def read_case(name, data):
    if name == "numbers":
        extras = {"reasons": {"reasons": 3}, "quantiles": {"quantiles": [0.1, 0.5, 0.9]}}
        table = pd.read_csv(data / "tables/king_county.csv.gz").drop(columns="id", errors="ignore")
        return Case(table, {"label": "price"}, personas.PersonaRegressor(time_limit=30), extras)
    if name == "classes":
        table = pd.read_csv(data / "classes/adult.csv.gz")
        extras = {"reasons": {"reasons": 3}}
        return Case(table, {"label": "income"}, personas.PersonaClassifier(time_limit=30), extras)
    if name == "solvers":
        scenario = read_scenario(str(data / "aslib/QBF-2011"))
        table = scenario.features.join(scenario.performance.add_prefix("time_"))
        roles = {"costs": ["time_*"], "cutoff": scenario.cutoff}
        return Case(table, roles, personas.PersonaSelector(cutoff=scenario.cutoff))
    table = pd.read_parquet(data / "routing/mmlu_pro.parquet")
    if name == "text":  # a number, since a class for each subject would be slow to train
        table = table[["prompt"]].assign(solved=table.filter(like="score_").mean(axis=1))
        roles, estimator = (
            {"label": "solved", "text": ["prompt"]},
            personas.PersonaRegressor(time_limit=30),
        )
        return Case(table[:3_000], roles, estimator, {"reasons": {"reasons": 1}})
    table = table.filter(regex="^(prompt|score_|cost_)")
    roles = {"text": ["prompt"], "scores": ["score_*"], "costs": ["cost_*"]}
    return Case(table[:3_000], roles, personas.PersonaSelector(), {"budget": {"budget": 40}})


def seconds(work, *given, **named):
    """Return the least of a few tries, or one alone if it is long."""
    laps = []
    while len(laps) < 7 and sum(laps) < 1:
        began = time.perf_counter()
        work(*given, **named)
        laps.append(time.perf_counter() - began)
    return min(laps)


def command(*arguments):
    subprocess.run(
        [sys.executable, "-m", "personas", *map(str, arguments)], check=True, capture_output=True
    )


def flags(options):
    written = {
        name: ",".join(map(str, v)) if isinstance(v, list) else v for name, v in options.items()
    }
    return [each for name, value in written.items() for each in (f"--{name}", value)]


def bare_seconds(pool, selector, features):
    """Time the members that are served, and the search for as many neighbours as they get."""
    raw, members, predictions = pd.DataFrame(index=range(len(features))), 0, None
    with threads.for_rows(len(features)):
        if selector.space.task.has_predictions:
            members = seconds(pool.predict, features, raw, selector.policy.idle)
            predictions = pool.predict(features, raw, selector.policy.idle)
        near = next(iter(selector.look_up(features, predictions)))
        stored = selector.index.entries()[1]
        queries = stored[[at % len(stored) for at in range(len(features))]]
        return members + seconds(selector.index.search, queries, near.neighbours.positions.shape[1])


class Bench:
    def __init__(self, name, case, work):
        self.case, self.folder, self.lines = case, work / name, []
        self.run, self.features = self.folder / "run", {"select": {}} | case.extras
        if not (self.run / "report.html").exists():
            personas.run(case.parts[0], id="key", output=self.run, config="demo", **case.roles)
        if not (kept := self.folder / "estimator.pkl").exists():
            joblib.dump(case.estimator.fit(*case.features_and_target(case.parts[0][:2_000])), kept)
        self.estimator = joblib.load(kept)
        self.model = model_files.load(model_files.manifest(f"{self.run}/models"))

    def exported(self, feature):
        """Return the `predict` of an export with this feature. A budget is given with each call."""
        options = self.features[feature]
        place = self.folder / f"export_{'select' if feature == 'budget' else feature}"
        if not place.exists():
            command("export", "--run", self.run, "--output", place, *flags(options))
        return partial(
            pyfunc.load_model(str(place)).predict, params=options if feature == "budget" else None
        )

    def note(self, interface, feature, rows, taken, floor):
        self.lines.append((self.folder.name, interface, feature, rows, taken, floor))
        print(*self.lines[-1], file=sys.stderr, flush=True)

    def in_memory(self, rows, bare):
        run, estimator = personas.load(self.run), self.estimator
        given, is_selector = self.case.features_and_target(rows)[0], "label" not in self.case.roles
        parts = getattr(estimator, "pool_", None), estimator.selector_
        own_floor = bare_seconds(*parts, estimator.inputs_.read(given)[0])
        for feature, options in self.features.items():
            calls = {
                "Run.predict": (partial(run.predict, **options), rows, bare),
                "export": (self.exported(feature), rows, bare),
            }
            if not (is_selector and options):
                call = estimator.predict if is_selector else partial(estimator.select, **options)
                calls["estimator"] = call, given, own_floor
            for interface, (call, asked, floor) in calls.items():
                call(asked[:1])  # which loads the model, and makes its reasons ready
                self.note(interface, feature, len(rows), seconds(call, asked), floor)

    def commands(self, rows, file, bare):
        copy = [sys.executable, "-c", COPY, file, self.folder / "copy"]
        start, picks = seconds(subprocess.run, copy, check=True), self.folder / "picks"
        updated = shutil.copytree(self.run, self.folder / "updated")
        run, label = ("--run", self.run), self.case.roles.get("label")
        timed = {"inspect": (("inspect", "--input", file), 0)}
        for feature, options in self.features.items():
            output = picks if feature == "select" else self.folder / f"picks_{feature}"
            timed[feature] = (
                ("select", *run, "--input", file, "--output", output, *flags(options)),
                bare,
            )
        if label:
            timed["evaluate"] = ("evaluate", *run, "--selections", picks, "--labels", file), 0
        timed["explain"] = ("explain", *run, "--input", file, "--id", rows["key"][0]), 0
        timed["update"] = ("update", "--run", updated, "--input", file, "--accept"), bare
        if len(rows) == 1:
            timed["compare"] = ("compare", self.run, self.run), 0
        for feature, (arguments, work) in timed.items():
            self.note("command", feature, len(rows), seconds(command, *arguments), start + work)
        shutil.rmtree(updated)

    def on_spark(self, spark, rows, file, bare):
        frame = spark.read.csv(str(file), header=True, inferSchema=True, multiLine=True, escape='"')
        frame = frame.toDF(*rows.columns).repartition(2).localCheckpoint()
        run = personas.load(self.run)

        def write(make):
            made = make(frame)
            made = made.toDF(*(f"c{at}" for at in range(len(made.columns))))
            made.write.save(str(self.folder / "spark"), "delta", "overwrite", overwriteSchema=True)

        write(lambda given: run.select(given.limit(1)))  # which warms the session and its workers
        floor = seconds(write, lambda given: given) + bare
        for feature, options in self.features.items():
            calls = {
                "Run.select": partial(run.select, **options),
                "transformer": run.transformer(**options).transform,
            }
            for interface, call in calls.items():
                self.note(interface, feature, len(rows), seconds(write, call), floor)

    def measure(self, count, spark):
        rows, file = self.case.new_rows(count), self.folder / "new.csv"
        rows.to_csv(file, index=False)
        for stale in ("copy", "updated"):
            shutil.rmtree(self.folder / stale, ignore_errors=True)
        bare = bare_seconds(self.model.pool, self.model.selector, self.model.inputs.read(rows)[0])
        self.in_memory(rows, bare)
        self.commands(rows, file, bare)
        if spark:
            self.on_spark(spark, rows, file, bare)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument(
        "cases", nargs="*", default=["numbers", "classes", "text", "router", "solvers"]
    )
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 1_000, 100_000])
    parser.add_argument("--spark", action="store_true")
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    arguments, lines, spark = parser.parse_args(), [], None
    if arguments.spark:
        from personas.spark import session

        spark = session.find_or_start()
    for name in arguments.cases:
        bench = Bench(name, read_case(name, arguments.data), arguments.work.resolve())
        for count in arguments.rows:
            bench.measure(count, spark)
        lines += bench.lines
    table = pd.DataFrame(
        lines, columns=["case", "interface", "feature", "rows", "seconds", "floor"]
    )
    table = table.assign(ratio=table["seconds"] / table["floor"])
    shown = table.pivot(
        index=["case", "interface", "feature"], columns="rows", values=["seconds", "ratio"]
    )
    print(shown.to_string(float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    main()
