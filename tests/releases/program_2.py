"""A user's program, written against the release of format 2. It uses every public name and flag.

Do not adapt it to the code: when it fails, a promise is broken.
"""

import dataclasses
import json
from importlib.metadata import distribution

import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import personas
from personas import PersonaRegressor, PersonaSelector, PersonasError, Run, load, run

ENTRY_POINTS = distribution("algorithm-personas").entry_points
STAGES = ("fit", "score", "normalize", "pairs", "train", "index", "select", "evaluate", "report")
TABLES = {
    "rows": "row_id split label features unit block",
    "regressors": "algorithm r2 mae microseconds parameters",
    "errors": "row_id split label predictions errors features unit block",
    "performance": "row_id split performance",
    "pairs": "left_id right_id kind draw performance_distance feature_distance",
    "embeddings": "row_id embedding errors leftover",
    "selections": "row_id id algorithm prediction blend lower upper persona remoteness unusual",
    "rivals": "row_id average",
    "metrics": "selector mae reduction reduction_low gap_closed accuracy versus_blend coverage",
    "pick_shares": "selector algorithm share",
    "ranks": "algorithm rank share",
    "personas": "persona size share description precision coverage best_algorithm errors gain",
}
EXPLANATION = (
    "row_id split model algorithm reason margin algorithms neighbours values persona description "
    "distance unusual out_of_range"
)
SMALL = {
    "pool.algorithms": ["lasso"],
    "train.min_steps": 24,
    "train.anchor_rounds": 5,
    "evaluate.rivals": ["average"],
}


def command(*arguments):
    assert ENTRY_POINTS["personas"].load()(list(map(str, arguments))) == 0


def in_memory(rows):
    features, costs = rows[["x", "z (m)"]], rows[["quick", "deep", "wide"]]
    selector = PersonaSelector(maximise=True, random_state=1).fit(features=features, costs=-costs)
    assert selector.predict(features=features).equals(selector.rank(features=features)[1])

    pool = {"ridge": Ridge(), "tree": DecisionTreeRegressor(max_depth=3)}
    model = PersonaRegressor(regressors=pool, blend=True, random_state=1)
    chosen = model.fit(X=features, y=rows["y"]).select(X=features)
    assert {"algorithm", "prediction", "blend", "lower", "upper"} <= set(chosen)
    assert model.predict(X=features).tolist() == chosen["blend"].tolist()


def from_python(spark, rows, folder):
    rows = rows.assign(customer=rows.index // 2)
    trained = run(
        data=rows,
        output=folder,
        label="y",
        id="id",
        time="day",
        group="customer",
        drop=["quick", "deep", "wide"],
        predictions=["theirs"],
        costs=None,
        scores=None,
        algorithm=None,
        regressors={"tree": DecisionTreeRegressor(max_depth=4)},
        method="informed",
        config="quick",
        settings=SMALL,
    )
    assert isinstance(trained, Run)
    assert personas.__version__
    pinned = load(run=folder, model=1)
    assert pinned.verdict in pinned.report
    for name, columns in TABLES.items():
        assert set(columns.split()) <= set(pinned.table(name=name).columns)
    assert pinned.metrics.count()

    frame = spark.createDataFrame(rows[:5])
    selected = pinned.select(rows=frame, keep=["x"], all_predictions=True).toPandas()
    predicted = pinned.predict(rows=rows[:5], all_predictions=True)
    assert selected.sort_values("id")["algorithm"].tolist() == predicted["algorithm"].tolist()
    assert {"x", "predictions", "model"} <= set(selected)
    assert {"predictions.tree", "model"} <= set(predicted)
    assert set(EXPLANATION.split()) <= set(dataclasses.asdict(pinned.explain(id=rows["id"][0])))
    try:
        load(folder, model=9)
    except PersonasError:
        return
    raise AssertionError("there is no model 9")


def from_the_shell(spark, rows, folder, settings):
    """`settings` is a whole tree of them, as a run of that release recorded it."""
    source, stored, picks = folder / "rows.csv", folder / "run", folder / "picks"
    rows.assign(customer=rows.index // 2).to_csv(source, index=False)
    (config := folder / "settings.yaml").write_text(json.dumps(settings))
    reading = ("--input", source, "--label", "y", "--drop", "quick,deep,wide", "--config", config)
    roles = ("--id", "id", "--time", "day", "--group", "customer", "--predictions", "theirs")
    small = [f"--set={key}={value}" for key, value in SMALL.items()]
    spark.sql("CREATE SCHEMA released")
    start = (*reading, *roles, "--output", stored, "--schema", "released", "--method", "route")

    command("--version")
    command("inspect", *reading, "--set", "csv.encoding=utf-8")
    command("prepare", *start, *small, "--force")
    for stage in STAGES[:-1]:
        command(stage, "--run", stored, "--force")
    command("report", "--run", stored, "--force", "--learning-curve")
    command("run", *start, *small)
    command("status", "--run", stored)
    command("publish", "--run", stored, "--model", 1)
    command("explain", "--run", stored, "--id", rows["id"][0])
    command(
        *("select", "--run", stored, "--input", source, "--output", picks, "--keep", "x,regime"),
        *("--all-predictions", "--where", "x > 0", "--batch", "one", "--model", 1),
        *("--max-drift", 1, "--set", "columns.dates=day_first"),
    )
    late = ("--selections", picks, "--labels", source, "--output", folder / "figures")
    command("evaluate", "--run", stored, *late, "--set", "csv.separator=,")
    [figures] = spark.read.format("delta").load(str(folder / "figures")).collect()
    assert figures.labelled == (rows["x"] > 0).sum()
    ENTRY_POINTS["task"].load()(["status", "--run", str(stored)])


def performance_tables(rows, folder):
    wide = rows[["id", "x", "quick", "deep"]]
    wide.to_csv(folder / "wide.csv", index=False)
    pd.melt(wide, ["id", "x"], None, "solver", "score").to_csv(folder / "long.csv", index=False)
    command(
        "run", "--input", folder / "wide.csv", "--costs", "quick,deep", "--output", folder / "a"
    )
    long = ("--id", "id", "--algorithm", "solver", "--scores", "score")
    command("prepare", "--input", folder / "long.csv", *long, "--output", folder / "b")


def demo(folder):
    small = [f"--set={key}={value}" for key, value in SMALL.items()]
    pool = "--set=pool.algorithms=[lasso, sgd]"
    command("demo", "--output", folder, "--method", "paper", "--config", "quick", *small, pool)


def aslib(scenario):
    command("aslib", scenario, "--seed", 1)
