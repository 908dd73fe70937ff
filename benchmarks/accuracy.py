"""Measure accuracy through the real pipeline, and print the tables of docs/benchmarks.md.

    python benchmarks/accuracy.py run DATA WORK [CASE ...] [--seeds 0 1 2] [--variants route ...]
    python benchmarks/accuracy.py tables WORK

DATA holds the public tables (see docs/benchmarks.md). WORK gets one run and one result file a
case, seed and variant. Finished results are kept, so an interrupted benchmark carries on.
"""

import argparse
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from accuracy_tables import print_tables
from personas import cli, demo
from personas.spark import session, tables


@dataclass(frozen=True)
class Case:
    file: str
    label: str
    arguments: tuple[str, ...] = ()


LOANS = "lending_club/loans_2007_2011.csv.gz"
LATER_LOANS = "lending_club/loans_2012_2018.parquet"
BIKES = "tables/bike_sharing_hour.csv.gz"
BIKE_LEAKS = ("--drop", "casual,registered,instant")
NO_BASELINES = ("--set", "evaluate.rivals=false")
BY_DATE = ("--time", "date", "--set", "evaluate.rivals=[tuned_boosting]")
# Set by the lender with the rate, or only known once the loan has been running.
AFTER_APPLICATION = (
    "funded_amnt,funded_amnt_inv,installment,grade,sub_grade,loan_status,pymnt_plan,out_prncp,"
    "out_prncp_inv,total_pymnt,total_pymnt_inv,total_rec_prncp,total_rec_int,total_rec_late_fee,"
    "recoveries,collection_recovery_fee,last_pymnt_d,last_pymnt_amnt,next_pymnt_d,"
    "last_credit_pull_d,debt_settlement_flag,debt_settlement_flag_date,settlement_status,"
    "settlement_date,settlement_amount,settlement_percentage,settlement_term"
)
CASES = {
    "loans": Case(LOANS, "int_rate"),
    "california": Case("tables/california_housing.csv.gz", "median_house_value"),
    "protein": Case("tables/protein_casp.csv.gz", "RMSD"),
    "bikes": Case(BIKES, "cnt", BIKE_LEAKS),
    "flights": Case("flights.csv", "arr_delay", ("--drop", "arr_time")),
    "loans-time": Case(LOANS, "int_rate", ("--time", "issue_d", *NO_BASELINES)),
    "loans-application": Case(LOANS, "int_rate", ("--drop", AFTER_APPLICATION, *NO_BASELINES)),
    "bikes-time": Case(BIKES, "cnt", (*BIKE_LEAKS, "--time", "dteday", *BY_DATE[2:])),
    "appliances-time": Case("tables/appliances.csv.gz", "Appliances", BY_DATE),
    "king-county-time": Case("tables/king_county.csv.gz", "price", BY_DATE),
    "metro-time": Case("tables/metro_traffic.csv.gz", "traffic_volume", BY_DATE),
    "later-loans-time": Case(LATER_LOANS, "int_rate", ("--time", "issue_d", *NO_BASELINES)),
    "adult": Case("classes/adult.csv.gz", "income"),
    "letter": Case("classes/letter.csv.gz", "letter"),
    "magic": Case("classes/magic.csv.gz", "class"),
    "electricity": Case(
        "electricity.csv", "class", ("--time", "order", "--drop", "order", "--loss", "log")
    ),
    "synthetic": Case("loans_400k.csv", "int_rate", NO_BASELINES),
}
ABLATIONS = {
    "no-encoder": "train.space={learnt: 0, features: 1}",
    "no-anchor": "train.anchor=false",
    "small-index": "index.max_rows=20000",
    "small-pool": "pool.cross_fit=false",
    "squared": "loss=squared",
    "quantile": "loss=quantile:0.9",
    "raw-errors": "normalize.formula=error",
    "ranks": "normalize.formula=rank",
}
VARIANTS = {
    **{method: ("--method", method) for method in ("informed", "route", "paper")},
    **{name: ("--set", setting) for name, setting in ABLATIONS.items()},
    **{
        f"paper-{name}": ("--method", "paper", "--set", ABLATIONS[name])
        for name in ("raw-errors", "ranks")
    },
}


def source_of(name: str, data: Path, work: Path) -> Path:
    file = CASES[name].file
    if name not in ("flights", "electricity"):
        return data / file
    if name == "flights" and not (work / file).exists():
        demo.nycflights13("flights.csv.zip").to_csv(work / file, index=False)
    if name == "electricity" and not (work / file).exists():  # its order is time
        pd.read_csv(data / "classes/electricity.csv.gz").to_csv(work / file, index_label="order")
    return work / file


def measure(data: Path, work: Path, name: str, seed: int, variant: str, baselines) -> None:
    result = work / "results" / f"{name}.{seed}.{variant}.json"
    if result.exists():
        return
    case, run = CASES[name], work / "runs" / f"{name}.{seed}"
    source = source_of(name, data, work)
    arguments = ["--input", str(source), "--label", case.label, "--output", str(run)]
    arguments += (
        ["--set", f"evaluate.rivals=[{','.join(baselines)}]"] if baselines is not None else []
    )
    shutil.rmtree(run / "models", ignore_errors=True)  # or the new model would meet the old
    if cli.main(["run", *arguments, "--set", f"seed={seed}", *case.arguments, *VARIANTS[variant]]):
        raise SystemExit(1)
    metrics = tables.read(session.find_or_start(), str(run / "metrics")).toPandas()
    record = {
        "metrics": json.loads(metrics.set_index("selector").to_json(orient="index")),
        "stages": json.loads((run / "run.json").read_text())["stages"],
    }
    result.write_text(json.dumps(record))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run")
    run.add_argument("data", type=Path)
    run.add_argument("work", type=Path)
    run.add_argument("cases", nargs="*", default=list(CASES)[:5], help=", ".join(CASES))
    run.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    run.add_argument("--variants", nargs="+", choices=VARIANTS, default=["informed", "route"])
    run.add_argument("--rivals", nargs="*", help="default: those of a run")
    commands.add_parser("tables").add_argument("work", type=Path)
    arguments = parser.parse_args()

    if arguments.command == "run":
        (arguments.work / "results").mkdir(parents=True, exist_ok=True)
        for seed in arguments.seeds:
            for name in arguments.cases:
                for variant in arguments.variants:
                    measure(arguments.data, arguments.work, name, seed, variant, arguments.rivals)
    print_tables(arguments.work / "results")


if __name__ == "__main__":
    main()
