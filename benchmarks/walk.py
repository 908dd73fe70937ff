"""Walk forward through dated tables: guard each period, and update the model after it.

    python benchmarks/walk.py DATA WORK [TABLE ...] [--config demo] [--retrain PERIODS]

The pipeline trains on the first half of a table. The rest is served in memory, by the code behind
`select --max-loss` and `update`. `--retrain` also trains afresh every so many periods.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd

import personas
from personas import cli
from personas.monitoring.harm import foresee
from personas.monitoring.late_rows import LateRows
from personas.monitoring.screening import fault_in
from personas.monitoring.updating import updated
from personas.store import model_files
from personas.store.run_folder import RunFolder

# The file, its label, its date, the length of a period, and the columns to drop.
TABLES = {
    "bikes": (
        "tables/bike_sharing_hour.csv.gz",
        "cnt",
        "dteday",
        "W",
        ["casual", "registered", "instant"],
    ),
    "appliances": ("tables/appliances.csv.gz", "Appliances", "date", "W", []),
    "king-county": ("tables/king_county.csv.gz", "price", "date", "W", []),
    "metro": ("tables/metro_traffic.csv.gz", "traffic_volume", "date", "W", []),
    "later-loans": ("lending_club/loans_2012_2018.parquet", "int_rate", "issue_d", "Q", []),
}
MOST_PERIODS = 26
MAX_LOSS = 1.5
DRAWS_A_PERIOD = 2


def trained(rows, label, date, folder, config):
    if not (folder / "models/CURRENT").exists():
        settings = {"evaluate.rivals": False, "split.test_share": 0.02}
        personas.run(rows, label=label, time=date, output=folder, config=config, settings=settings)
    return model_files.load(model_files.manifest(f"{folder}/models"))


def served(predictor, rows, label):
    """Each row's error, and whether its interval covers the label."""
    chosen, truth = predictor.select(*predictor.inputs.read(rows)), rows[label].to_numpy()
    return (chosen["estimate"] - truth).abs(), (chosen["lower"] <= truth) & (
        truth <= chosen["upper"]
    )


def is_stopped(predictor, rows):
    features, raw = predictor.inputs.read(rows)
    expected = predictor.select(features, raw)["expected_loss"].mean()
    return foresee(predictor, features, raw, expected).loss_ratio > MAX_LOSS


def breakages(rows, predictor, rng):
    kinds = {column.name: column.kind for column in predictor.inputs.needed}
    numbers, dates, texts = (
        [name for name in kinds if kinds[name] == kind] for kind in ("number", "date", "category")
    )
    for _ in range(DRAWS_A_PERIOD):
        one, other = rng.choice(numbers, 2, replace=False)
        yield "zeroed", rows.assign(**{one: 0})
        yield "emptied", rows.assign(**{one: np.nan})
        yield "rescaled", rows.assign(**{one: rows[one] * rng.choice([0.01, 0.1, 10, 100])})
        yield "swapped", rows.rename(columns={one: other, other: one})
        holes = {name: rows[name].mask(rng.random(len(rows)) < 0.3) for name in (one, other)}
        yield "30% empty in two", rows.assign(**holes)
        if texts:
            yield "text emptied", rows.assign(**{rng.choice(texts): None})
    for name in dates:
        yield "date emptied", rows.assign(**{name: pd.NaT})
        yield "date at 1970", rows.assign(**{name: pd.Timestamp(0)})


def late_rows(predictor, rows, label, date, arrived):
    weight, keys = np.ones(len(rows)), pd.util.hash_array(rows.index.to_numpy()).view(np.int64)
    time = rows[date].astype("int64").to_numpy(float)
    return LateRows(
        *predictor.inputs.read(rows), rows[label].to_numpy(), weight, keys, arrived, time
    )


def dated_table(name, data):
    file, label, date, _, drop = TABLES[name]
    table = (pd.read_parquet if file.endswith("parquet") else pd.read_csv)(data / file)
    table = table.drop(columns=drop).assign(**{date: pd.to_datetime(table[date], format="mixed")})
    table[label] = pd.to_numeric(table[label].astype(str).str.strip(" %"), errors="coerce")
    return table.dropna(subset=[label, date]).reset_index(drop=True)


def walk(name, arguments):
    table, (_, label, date, length, _) = dated_table(name, arguments.data), TABLES[name]
    period = table[date].dt.to_period(length)
    periods = sorted(set(period[table[date] > table[date].median()]))[1 : MOST_PERIODS + 1]

    def trained_before(at):
        folder = arguments.work.resolve() / f"{name}.{at}"
        return trained(table[period < periods[at]], label, date, folder, arguments.config)

    frozen = learning = retrained = trained_before(0)
    settings, rng = RunFolder.open(f"{arguments.work}/{name}.0").settings, np.random.default_rng(0)
    outcomes, guarded, refused = [], [], []
    for at, each in enumerate(periods):
        rows, models = table[period == each], {"frozen": frozen, "updated": learning}
        if arguments.retrain:
            models["retrained"] = retrained = (
                retrained if at % arguments.retrain else trained_before(at)
            )
        for kind, model in models.items():
            error, covered = served(model, rows, label)
            outcomes.append(pd.DataFrame({"model": kind, "mae": error, "coverage": covered}))
        usual = served(frozen, rows, label)[0].mean()
        most = MAX_LOSS * frozen.selector.decision.usual_loss
        for kind, model in {"frozen": frozen, "updated": learning}.items():
            state = "healthy" if served(model, rows, label)[0].mean() < most else "hard"
            guarded.append((f"{state}, for the {kind} model", is_stopped(model, rows)))
        for kind, broken in breakages(rows, frozen, rng):
            if served(frozen, broken, label)[0].mean() >= 2 * usual:
                guarded.append((kind, is_stopped(frozen, broken)))
        known = period.isin(periods[: at + 1])
        late = late_rows(frozen, table[known], label, date, period[known].array.asi8)
        if fault := fault_in(late[late.arrived == each.ordinal], learning):
            refused.append(f"{each}: {fault}")  # and is taken as with --accept
        learning = updated(frozen, late, np.empty(0), settings.index)

    print(
        f"{name}: {len(periods)} periods; the first model serves {frozen.selector.decision.serves}"
    )
    print(pd.concat(outcomes).groupby("model").mean().round(4).to_string())
    stops = pd.DataFrame(guarded, columns=["batch", "stopped"]).groupby("batch")["stopped"]
    print(stops.agg(["sum", "count"]).to_string())
    print(f"Updates refused: {len(refused)}", *refused, sep="\n", flush=True)
    return table[period == periods[0]]


def time_an_update(rows, run):
    """Through the command, on a copy of the run. Neither time includes Spark's start."""
    run = shutil.copytree(run, run.with_suffix(".updated"), dirs_exist_ok=True)
    rows.to_parquet(source := run.with_suffix(".parquet"))
    start = time.perf_counter()
    cli.main(["update", "--run", str(run), "--input", str(source), "--accept"])
    seconds = time.perf_counter() - start
    training = sum(stage["seconds"] for stage in RunFolder.open(str(run)).stages.values())
    print(f"An update took {seconds:.1f} s, and training {training:.0f} s")
    shutil.rmtree(run)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--config")
    parser.add_argument("--retrain", type=int, metavar="PERIODS")
    arguments = parser.parse_args()
    for name in arguments.tables:
        time_an_update(walk(name, arguments), arguments.work / f"{name}.0")


if __name__ == "__main__":
    main()
