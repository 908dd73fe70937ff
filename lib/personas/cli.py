"""Define the `personas` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import csv
import io
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, NoReturn

from personas import __version__, logs
from personas.errors import PersonasError, SettingsError
from personas.stage import STAGES

_STAGES = {name: stage.purpose for name, stage in STAGES.items() if not stage.part_of}
_A_TABLE, _A_RUN = "--input loans.csv --label int_rate", "--run runs/loans"
_STAGE_EXAMPLES = {
    "prepare": f"{_A_TABLE} --output runs/loans",
    "select": f"{_A_RUN} --input new_loans.csv --output picks --batch 2021-03-01",
    "evaluate": f"{_A_RUN} --selections picks --labels repaid.csv",
}
# What each command is for, and the arguments of its example.
COMMANDS = {
    "demo": ("run everything on real weather readings", "--output runs/demo"),
    "inspect": ("show how a table would be read", _A_TABLE),
    "run": (
        "train a model: run every stage that is not current",
        f"{_A_TABLE} --id id --output runs/loans",
    ),
    **{name: (purpose, _STAGE_EXAMPLES.get(name, _A_RUN)) for name, purpose in _STAGES.items()},
    "status": ("show which stages are current, and the models", _A_RUN),
    "publish": ("switch the model that select serves", f"{_A_RUN} --model 2"),
    "update": (
        "record late labels or outcomes, and let the published model learn from them",
        f"{_A_RUN} --input repaid.csv",
    ),
    "export": ("write a model for MLflow, to serve without Spark", f"{_A_RUN} --output served"),
    "explain": ("say how a row got its answer", f"{_A_RUN} --id 1077501"),
    "compare": ("set two runs side by side", "runs/loans runs/loans_without_grade"),
    "aslib": ("cross-validate on an ASlib scenario, in memory", "aslib_data/SAT11-HAND"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command for a shell, and return its exit status."""
    try:
        task(argv)
    except (PersonasError, OSError) as error:
        _tell(error)
        return 1
    return 0


def task(argv: Sequence[str] | None = None) -> None:
    """Run one command for a scheduler, which expects a return or an exception.

    Databricks ignores a status, and fails any SystemExit.
    """
    logs.show_progress()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may be beyond the locale
    with suppress(_Answered):
        arguments = _parser().parse_args(argv, argparse.Namespace(began=time.monotonic()))
        if arguments.command == "aslib":
            from personas import aslib

            print(aslib.summarise(arguments.folder, arguments.seed))
        else:
            from personas.commands import execute

            execute(arguments)


def job(command: str) -> None:
    """Run `task` under spark-submit, where a refusal is one line and status 1."""
    # Python puts jobs/ on the path, where select.py would hide the standard library's select.
    scripts = os.path.dirname(os.path.realpath(sys.argv[0]))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != scripts]
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, PersonasError):
            _tell(error)
        else:
            usual(kind, error, trace)

    sys.excepthook = hook
    task([command, *sys.argv[1:]])


def _tell(error: BaseException) -> None:
    print(f"personas: {' '.join(str(error).splitlines())}", file=sys.stderr)


class _Answered(Exception):
    """Signal that `--help` or `--version` has been printed."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message}; see {self.prog} --help")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise _Answered


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="personas", description="Per-row algorithm selection on Spark.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {
        name: commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            epilog=f"example:\n  personas {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for name, (purpose, example) in COMMANDS.items()
    }

    def add(to: str, flag: str, metavar: str | None, help: str, **options: Any) -> None:
        if metavar is None:
            options["action"] = "store_true"
        elif metavar == "A,B":
            options |= {"metavar": metavar, "type": _names, "action": "extend"}
        else:
            options["metavar"] = metavar
        for name in to.split():
            parsers[name].add_argument(flag, help=help, **options)

    starts, stages = "run prepare", " ".join(name for name in _STAGES if STAGES[name].after)
    reads, of_a_run = f"inspect {starts}", f"{stages} status publish update export explain"
    add("demo", "--output", "RUN", "default: runs/demo", default="runs/demo")
    add(reads, "--input", "SOURCE", "CSV, JSON lines, Parquet, Delta or a catalog table")
    add(reads, "--label", "COLUMN", "the number or class to predict")
    add(
        reads,
        "--loss",
        "LOSS",
        "absolute, squared, quantile:Q, poisson, tweedie:POWER, log or zero_one",
    )
    add(reads, "--weight", "COLUMN", "how much each row counts")
    add(reads, "--exposure", "COLUMN", "the label is a total over this much, such as years insured")
    add(starts, "--increasing", "A,B", "the estimate must not fall as these columns rise")
    add(starts, "--decreasing", "A,B", "the estimate must not rise as these columns rise")
    add(f"{reads} update", "--drop", "A,B", "columns to leave out")
    add(reads, "--text", "A,B", "columns of free text to learn from")
    add(starts, "--output", "RUN", "the run's folder", required=True)
    add(starts, "--id", "COLUMN", "a unique key for each row")
    add(starts, "--time", "COLUMN", "test on the latest rows")
    add(starts, "--group", "COLUMN", "keep each group in one split")
    add(starts, "--predictions", "A,B", "your models' predictions, which must be out of sample")
    results = f"{starts} update"
    add(results, "--costs", "A,B", "each algorithm's cost: to minimise, or to set against --scores")
    add(results, "--scores", "A,B", "in place of a label: each algorithm's score, to maximise")
    add(results, "--algorithm", "COLUMN", "in a long table of results, each run's algorithm")
    add(results, "--propensity", "COLUMN", "in a log, the chance that each choice had")
    add(starts, "--cutoff", "SECONDS", "the --costs are runtimes, stopped at this", type=float)
    add(starts, "--segments", "A,B", "also give the results by these columns")
    add(f"{starts} select export", "--positive", "CLASS", "the class to find; of two, the rarer")
    add("select export", "--threshold", "P", "choose it from this probability on", type=float)
    add("select export", "--reasons", "N", "add the columns that moved each row most", type=int)
    add("select export", "--quantiles", "A,B", "add the label's quantiles at these levels")
    add(starts, "--schema", "CATALOG.SCHEMA", "keep the run's tables there")
    add("run", "--time-limit", "SECONDS", "fit the whole command into this time", type=float)
    add(f"demo {starts}", "--method", "METHOD", "informed (default), route or paper")
    add(f"demo inspect {starts}", "--config", "FILE", "settings in YAML, or paper, quick or demo")
    add(of_a_run, "--run", "RUN", "the run's folder", required=True)
    add(f"prepare {stages}", "--force", None, "redo the stage even if it is current")
    add("select", "--input", "SOURCE", "the new rows")
    add("select", "--output", "TABLE", "the Delta folder or catalog table to write")
    add("select", "--keep", "A,B", "input columns to copy to the output")
    add("select", "--all-predictions", None, "add every algorithm's")
    add("select", "--where", "EXPRESSION", "only the rows for which this Spark SQL holds")
    add("select", "--batch", "KEY", "add this batch to the output, or replace it there")
    add("select", "--allow-empty", None, "let no rows replace earlier selections", default=None)
    add("select", "--model", "VERSION", "default: the published one")
    add("select", "--shadow", "VERSION", "also run this challenger, or newest, beside it")
    add("select", "--budget", "MEAN_COST", "the best picks within this mean cost", type=float)
    add("select", "--explore", "SHARE", "try other algorithms on so many rows", type=_share)
    add("select", "--exclude", "A,B", "algorithms that must not be picked")
    add("select", "--max-drift", "SHARE", "fail, and write nothing, beyond this drift", type=_share)
    add(
        "select", "--max-loss", "RATIO", "the same, beyond so many times the usual loss", type=float
    )
    add("update", "--input", "SOURCE", "rows with their labels or outcomes", required=True)
    add("update", "--weight", "COLUMN", "default: the run's. A weight of 0 withdraws a row")
    add("update", "--accept", None, "take a batch even if it looks broken")
    add("update", "--corrections", None, "without an id: equal rows replace the earlier labels")
    add("export", "--with-rows", None, "keep what stands for single rows, for exact answers")
    add("export", "--output", "FOLDER", "a new or empty local folder", required=True)
    add("evaluate report", "--selections", "TABLE", "the output of earlier selections")
    add("evaluate report", "--labels", "SOURCE", "their ids and labels")
    add("evaluate", "--output", "TABLE", "with --labels: also write the figures here")
    add("report", "--output", "FILE", "with --selections: default RUN/batches.html")
    add("report", "--learning-curve", None, "also refit the pool at five sizes")
    add("publish", "--model", "VERSION", "default: the newest")
    add("explain", "--input", "SOURCE", "where the row is, if it is not one of the run's")
    add("explain export", "--model", "VERSION", "default: the published one")
    add("explain", "--id", "VALUE", "the row's id", required=True)
    add("explain", "--neighbours", None, "also show the nearest training rows, which are others'")
    add("compare", "runs", "RUN", "the two runs' folders", nargs=2)
    add("aslib", "folder", "FOLDER", "the scenario's folder")
    add("aslib", "--seed", "N", "default: 0", type=int, default=0)
    setters = f"demo inspect {starts} select evaluate report update export"
    add(setters, "--set", "KEY=VALUE", "change one setting", action="append", default=[])
    return parser


def _names(text: str) -> list[str]:
    """Split a list at its commas. A name that holds one is quoted as in CSV."""
    return [name for line in csv.reader([text], skipinitialspace=True) for name in line if name]


def _share(text: str) -> float:
    if not 0 <= (share := float(text)) <= 1:
        raise argparse.ArgumentTypeError("give a share from 0 to 1")
    return share
