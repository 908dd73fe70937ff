"""What each command does. Whatever can be checked without Spark is checked before it starts."""

import tempfile
from argparse import Namespace
from pathlib import Path

from pyspark.sql import SparkSession

from personas import demo, progress
from personas.config import Settings, load_settings
from personas.errors import SettingsError
from personas.method import names
from personas.method.pool import candidates
from personas.pipeline import Pipeline
from personas.stages.frames import collect
from personas.stages.inspect import inspect
from personas.storage import files, model_files, outputs, scratch, session, sources
from personas.storage.run_folder import RunFolder
from personas.summary import summarise


def execute(arguments: Namespace) -> None:
    match arguments.command:
        case "demo":
            _demo(arguments)
        case "run" | "prepare":
            _start(arguments)
        case "inspect":
            _inspect(arguments)
        case "select" if arguments.input or arguments.output:
            _select_new_rows(arguments)
        case _:
            _stage(arguments)


def _demo(arguments: Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        flights = Path(folder, "flights.csv")
        demo.write_flights(flights)
        _start(Namespace(**vars(arguments), input=str(flights), label=demo.LABEL, drop=demo.DROP))


def _start(arguments: Namespace) -> None:
    settings = _settings(arguments)
    if settings.data.label is None:
        raise SettingsError("name the column to predict with --label")
    candidates(settings.pool.algorithms, settings.pool.grids)
    run = RunFolder.start(arguments.output, settings)
    outputs.check_apart(str(settings.data.input), run.root)
    if settings.device == "cuda" and arguments.command != "prepare":
        from personas.method.training import choose_device

        choose_device(settings.device)
    pipeline = Pipeline(_session_for(settings), run)
    if arguments.command == "prepare":
        pipeline.run_stage("prepare")
    else:
        pipeline.run_all()
        _print_summary(pipeline)


def _inspect(arguments: Namespace) -> None:
    settings = _settings(arguments)
    spark = _session_for(settings)
    with scratch.in_memory() as stash:
        source = sources.open_source(spark, str(settings.data.input), settings.csv, stash)
        print(inspect(source, settings, stash))


def _select_new_rows(arguments: Namespace) -> None:
    if not (arguments.input and arguments.output):
        raise SettingsError("select takes --input and --output together, or neither")
    run = RunFolder.open(arguments.run)
    if arguments.set:
        run.settings = _with_reading_overrides(run.settings, arguments.set)
    source, output = files.absolute(arguments.input), files.absolute(arguments.output)
    outputs.check_apart(source, output)
    outputs.check_outside_run(run, output)
    model_files.current(run.models)
    pipeline = Pipeline(session.find_or_start(sources.size_of(source)), run)
    pipeline.select_new_rows(source, output, arguments.keep or [], arguments.all_predictions)


def _stage(arguments: Namespace) -> None:
    run, stage = RunFolder.open(arguments.run), arguments.command
    if stage == "select" and (arguments.keep or arguments.set):
        raise SettingsError("--keep and --set need --input; join test rows to yours by their id")
    progress.require(run, *(step for step in progress.STEPS[stage].after if step != "rivals"))
    pipeline = Pipeline(session.find_or_start(sources.size_of(run.table("rows"))), run)
    if stage == "select":
        pipeline.select_test_rows(arguments.all_predictions)
    else:
        pipeline.run_stage(stage)
    if stage == "evaluate":
        _print_summary(pipeline)


def _settings(arguments: Namespace) -> Settings:
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    roles = ("input", "label", "id", "time", "group", "drop")
    flags = {f"data.{role}": given[role] for role in roles if role in given}
    if "method" in given:
        flags["method"] = given["method"]
    text = b""
    if "config" in given:
        if not files.is_file(given["config"]):
            raise SettingsError(f"there is no settings file at {given['config']}; check --config")
        text = files.read(given["config"])
    settings = load_settings(text, arguments.set, flags)
    if settings.data.input is None:
        raise SettingsError("name the table to read with --input")
    data = settings.data.model_copy(update={"input": files.absolute(settings.data.input)})
    return settings.model_copy(update={"data": data})


def _with_reading_overrides(settings: Settings, overrides: list[str]) -> Settings:
    if not all(text.startswith(("csv.", "columns.decimal", "columns.dates")) for text in overrides):
        raise SettingsError("select can only --set csv.*, columns.decimal and columns.dates")
    return load_settings(settings.model_dump_json(), overrides)


def _session_for(settings: Settings) -> SparkSession:
    location = str(settings.data.input)
    if settings.data.label and (header := sources.peek_names(location, settings.csv)):
        names.require(settings.data.label, header, "--label")
    return session.find_or_start(sources.size_of(location))


def _print_summary(pipeline: Pipeline) -> None:
    metrics = collect(pipeline.table("metrics")).to_pandas()
    stages = pipeline.run.stages
    print(summarise(metrics, stages["evaluate"]["verdict"], stages["index"]["fell_back"]))
