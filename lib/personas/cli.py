"""The `personas` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import csv
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from personas import __version__
from personas.errors import PersonasError, SettingsError

_STAGES = {
    "fit": "tune and fit the pool of regressors",
    "score": "record every regressor's error on every row",
    "normalize": "turn errors into performance vectors",
    "pairs": "draw the four kinds of pair",
    "train": "train the Siamese network",
    "index": "embed and index the train rows, and publish the model",
    "evaluate": "compare the selections with the baselines and rivals",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    _show_progress()
    try:
        arguments = _parser().parse_args(argv)
        from personas.commands import execute

        execute(arguments)
    except PersonasError as error:
        print(f"personas: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    return 0


def job(command: str) -> None:
    """For scripts under spark-submit. Success returns, since Databricks fails any SystemExit."""
    # Python puts jobs/ on the path, where select.py would hide the standard library's select.
    scripts = os.path.dirname(os.path.realpath(sys.argv[0]))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != scripts]
    if status := main([command, *sys.argv[1:]]):
        sys.exit(status)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="personas", description="Per-row algorithm selection on Spark.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    demo = command("demo", "run everything on a sample of real flights")
    demo.add_argument("--output", default="runs/demo", metavar="RUN", help="default: runs/demo")
    inspect = command("inspect", "show how a table would be read")
    run = command("run", "run every stage that is not current")
    prepare = command("prepare", "start a run: read, split and encode the table")
    for each in (inspect, run, prepare):
        each.add_argument("--input", metavar="SOURCE", help="CSV, Parquet or Delta")
        each.add_argument("--label", metavar="COLUMN", help="the number to predict")
        each.add_argument("--drop", **_NAMES, help="columns to leave out")
    for each in (run, prepare):
        each.add_argument("--output", required=True, metavar="RUN", help="the run's folder")
        each.add_argument("--id", metavar="COLUMN", help="a unique key for each row")
        each.add_argument("--time", metavar="COLUMN", help="test on the latest rows")
        each.add_argument("--group", metavar="COLUMN", help="keep each group in one split")
    for each in (demo, run, prepare):
        each.add_argument("--method", help="informed (default), route or paper")
    for each in (demo, inspect, run, prepare):
        each.add_argument("--config", metavar="FILE", help="settings in YAML")

    select = command("select", "pick an algorithm for new rows, or for the run's test rows")
    for each in (select, *(command(name, purpose) for name, purpose in _STAGES.items())):
        each.add_argument("--run", required=True, help="the run's folder")
    select.add_argument("--input", metavar="SOURCE", help="the new rows")
    select.add_argument("--output", metavar="TABLE", help="the Delta folder to write")
    select.add_argument("--keep", **_NAMES, help="input columns to copy to the output")
    select.add_argument("--all-predictions", action="store_true", help="add every regressor's")
    for each in (demo, inspect, run, prepare, select):
        each.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help="change one setting"
        )
    return parser


def _names(text: str) -> list[str]:
    """Comma-separated, with CSV quoting for a name that holds a comma."""
    return [name for line in csv.reader([text], skipinitialspace=True) for name in line if name]


_NAMES: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(f"{'' if text.startswith('[') else '  '}{prefix}{text}", file=sys.stderr, flush=True)


def _show_progress() -> None:
    logger = logging.getLogger("personas")
    if not logger.handlers:
        logger.addHandler(_Progress())
        logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may be beyond the locale
