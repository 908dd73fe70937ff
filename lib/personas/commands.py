"""Carry out each command. Whatever can be checked without Spark is checked before it starts."""

import logging
from argparse import Namespace
from functools import partial
from typing import Any

from personas import demo, gpu, threads
from personas.config import DataSettings, Settings
from personas.config_loading import load_settings
from personas.engine import scratch_in
from personas.errors import OutputError, SettingsError
from personas.filesystem import catalog, files
from personas.filesystem.files import StoredFile
from personas.filesystem.locations import absolute
from personas.ingest import sources
from personas.local import engine as local
from personas.local.engine import Connect
from personas.methods import method_for
from personas.model.constraints import Constraints
from personas.preparing.inspection import inspect
from personas.report.summary import summarise
from personas.serving import batch, explain, exporting, history, outputs
from personas.spark import engine as spark
from personas.store import mlflow_model, model_files, publishing, results
from personas.store.legacy.tables import upgraded
from personas.store.run_folder import RunFolder
from personas.store.settings_files import read_config
from personas.training import comparison, pipeline, status
from personas.training.pipeline import Pipeline
from personas.updating.label_update import with_labels
from personas.updating.outcome_update import with_outcomes
from personas.updating.update import Update

log = logging.getLogger(__name__)

_NEED_INPUT = (
    *("keep", "set", "where", "batch", "model", "max_drift", "allow_empty", "budget", "exclude"),
    *("max_loss", "shadow", "positive", "threshold", "explore", "reasons", "quantiles"),
)
_OF_READING = ("csv.", "columns.decimal", "columns.dates")
_OF_UPDATES = ("weight", "scores", "costs", "algorithm", "propensity", "drop")
_OF_DECISIONS = ("select.payoff", "select.positive")


@threads.for_rows(0)  # until the work shows how large it is
def execute(arguments: Namespace) -> None:
    match arguments.command:
        case "demo":
            _demo(arguments)
        case "run" | "prepare":
            _start(arguments)
        case "inspect":
            local.first(partial(_inspect, arguments))
        case "select" if arguments.input or arguments.output:
            local.first(partial(_select_new_rows, arguments))
        case "evaluate" if arguments.labels or arguments.selections or arguments.output:
            local.first(partial(_judge, arguments))
        case "report" if arguments.selections or arguments.labels or arguments.output:
            local.first(partial(_report_batches, arguments))
        case "status":
            print(status.describe(spark.connect(), RunFolder.open(arguments.run)))
        case "publish":
            _publish(arguments)
        case "update":
            local.first(partial(_update, arguments))
        case "export":
            _export(arguments)
        case "compare":
            local.first(partial(_compare, arguments))
        case "explain":
            local.first(partial(_explain, arguments))
        case _:
            _stage(arguments)


def _demo(arguments: Namespace) -> None:
    run = arguments.output.rstrip("/")
    source = f"{run}-weather.csv"
    content, location = demo.weather().to_csv(index=False).encode(), absolute(source)
    if not files.create(location, content) and files.read(location) != content:
        raise OutputError(
            f"{source} holds something other than the demo's input; choose another --output"
        )
    roles = {"input": source, "label": demo.LABEL, "id": demo.ID}
    roles["config"] = arguments.config or "demo"
    _start(Namespace(**vars(arguments) | roles))
    print(demo.what_next(run, source))


def _start(arguments: Namespace) -> None:
    settings = _settings(arguments)
    if settings.device == "cuda" and arguments.command != "prepare":
        for library in ("PyTorch", "FAISS"):  # a refusal should not wait for their stages
            gpu.is_usable(library, settings.device)
    engine = spark.connect(settings.data.input, absolute(arguments.output))
    with pipeline.start(engine, arguments.output, settings, began=arguments.began) as stages:
        if arguments.command == "prepare":
            stages.run_stage("prepare", arguments.force)
        else:
            stages.run_all()
            _print_summary(stages)


def _inspect(arguments: Namespace, connect: Connect) -> None:
    settings = _settings(arguments)
    pipeline.check_label(settings)
    location = str(settings.data.input)
    with scratch_in(connect(location)) as scratch:
        print(inspect(sources.open_source(location, settings.csv, scratch), settings, scratch))


def _select_new_rows(arguments: Namespace, connect: Connect) -> None:
    if not (arguments.input and arguments.output):
        raise SettingsError("select takes --input and --output together, or neither")
    if arguments.batch == "" or arguments.where == "":
        raise SettingsError("--batch or --where is empty; is a variable unset?")
    run = _for_reading(arguments, _OF_READING + _OF_DECISIONS)
    model = model_files.manifest(run.models, arguments.model)
    flags = ("all_predictions", "where", "batch", "max_drift", "allow_empty", "max_loss")
    asked = {"budget": arguments.budget, "explore": arguments.explore, **_answers(arguments)}
    request = batch.Request(
        source=catalog.resolve(arguments.input),
        output=catalog.resolve(arguments.output),
        keep=arguments.keep or [],
        constraints=Constraints(exclude=arguments.exclude or (), **asked),
        shadow=_challenger(run, arguments.shadow, model),
        **{flag: getattr(arguments, flag) for flag in flags},
    )
    outputs.check_apart(request.source, request.output)
    engine = connect(request.source, run.root, request.output)
    outputs.check_outside_runs(engine, run, request.output)
    request.constraints.check(model_files.load(model))
    batch.select(engine, run, model, request)


def _export(arguments: Namespace) -> None:
    run, asked = _for_reading(arguments, _OF_DECISIONS), Constraints(**_answers(arguments))
    model = model_files.manifest(run.models, arguments.model)
    mlflow_model.check_output(arguments.output)
    asked.check(model_files.load(model))
    predictor, holds = exporting.for_export(
        spark.connect(None, run.root), run, model, arguments.with_rows, bool(asked.reasons)
    )
    mlflow_model.export(predictor, model, arguments.output, asked, holds)
    print(f"The MLflow model is in {arguments.output}. {holds}")


def _answers(arguments: Namespace) -> dict[str, Any]:
    """Return what this command asks of each answer: a decision, reasons and quantiles."""
    asked = load_settings("", [text for text in arguments.set if text.startswith(_OF_DECISIONS)])
    return {
        "threshold": arguments.threshold,
        "positive": asked.select.positive if arguments.positive is None else arguments.positive,
        "payoff": asked.select.payoff,
        "reasons": arguments.reasons,
        "quantiles": arguments.quantiles or (),
    }


def _challenger(run: RunFolder, asked: str | None, served: StoredFile) -> StoredFile | None:
    if asked is None:
        return None
    version = model_files.versions(run.models)[-1] if asked == "newest" else asked
    if (model := model_files.manifest(run.models, version)) == served:
        log.info(f"Model {version} is the one served, so nothing runs in shadow")
        return None
    return model


def _judge(arguments: Namespace, connect: Connect) -> None:
    if not (arguments.labels and arguments.selections):
        raise SettingsError("evaluate takes --selections and --labels together, or neither")
    run = _for_reading(arguments)
    selections, labels = map(catalog.resolve, (arguments.selections, arguments.labels))
    output = arguments.output and catalog.resolve(arguments.output)
    engine = connect(labels, run.root, selections, output)
    if output:
        outputs.check_outside_runs(engine, run, output)
        for source in (selections, labels):
            outputs.check_apart(source, output)
        outputs.existing_columns(engine, output, {"model", "labelled", "mae"}, "such figures")
    judged = history.judge(engine, run, selections, labels)
    if output:
        outputs.mark(output)
        engine.write(engine.small_table(judged.figures), output)
    figures = judged.figures.to_string(index=False, float_format="{:.5g}".format, na_rep="")
    print(figures, *judged.challenges, sep="\n")


def _report_batches(arguments: Namespace, connect: Connect) -> None:
    from personas.report import batches  # matplotlib is slow to import

    if not arguments.selections:
        raise SettingsError("report takes --labels and --output only with --selections")
    run, selections = _for_reading(arguments), catalog.resolve(arguments.selections)
    labels = arguments.labels and catalog.resolve(arguments.labels)
    output = absolute(arguments.output or f"{run.root}/batches.html")
    if not output.endswith(".html") or output == run.report:
        raise SettingsError("--output must name an .html file, other than the run's report")
    engine = connect(None, run.root, selections, labels)
    outputs.check_outside_runs(engine, run, output)
    drift = history.drift_of(engine, selections)
    judged = history.judge(engine, run, selections, labels) if labels else None
    late, challenges = (judged.figures, judged.challenges) if judged else (None, [])
    page = batches.render(
        drift, late, challenges, history.published_task(run).heading, run.settings
    )
    files.write(output, page.encode())
    print(f"The page is {output}")


def _update(arguments: Namespace, connect: Connect) -> None:
    source = catalog.resolve(arguments.input)
    reading = _for_reading(arguments, (*_OF_READING, "select.costs"))
    given = {role: value for role in _OF_UPDATES if (value := getattr(arguments, role))}
    if not reading.settings.data.performance and (odd := given.keys() - {"weight"}):
        raise SettingsError(f"--{min(odd)} is for a run on --scores or --costs")
    data = reading.settings.data.model_copy(update=given)
    settings = reading.settings.model_copy(update={"data": data})
    engine = connect(source, reading.root)
    with RunFolder.for_training(arguments.run) as run, scratch_in(engine, run.scratch) as scratch:
        update = Update(run, source, settings, scratch, arguments.accept, arguments.corrections)
        print(with_outcomes(update) if run.settings.data.performance else with_labels(update))


def _explain(arguments: Namespace, connect: Connect) -> None:
    run = RunFolder.open(arguments.run)
    source = arguments.input and catalog.resolve(arguments.input)
    model = model_files.manifest(run.models, arguments.model)
    engine = connect(None, run.root, source)
    print(explain.explain(engine, run, model, arguments.id, source).text(arguments.neighbours))


def _compare(arguments: Namespace, connect: Connect) -> None:
    first, second = map(RunFolder.open, arguments.runs)
    engine = connect(None, first.root, second.root, first.settings.data.input)
    print(comparison.compare(engine, first, second))


def _publish(arguments: Namespace) -> None:
    run = RunFolder.open(arguments.run)
    models = run.models
    version = arguments.model or next(reversed(model_files.versions(models)), None)
    manifest, before = model_files.manifest(models, version), model_files.published(models)
    model_files.load(manifest)  # never point to one that cannot be served
    publishing.publish(run, version := model_files.version_of(manifest))
    print(
        f"Model {version} is published"
        + (f", in place of {before}." if before not in (None, version) else ".")
    )


def _stage(arguments: Namespace) -> None:
    stage, given = arguments.command, vars(arguments)
    if needy := [name for name in _NEED_INPUT if given.get(name) not in (None, [])]:
        partner = "--input" if stage == "select" else "--labels"
        raise SettingsError(f"--{needy[0].replace('_', '-')} needs {partner}")
    run = RunFolder.open(arguments.run)
    with pipeline.resume(
        spark.connect(run.table("rows"), run.root), arguments.run, stage
    ) as stages:
        if wants_curve := given.get("learning_curve", False):
            stages.run_stage("curve")
        options = {"all_predictions": arguments.all_predictions} if stage == "select" else {}
        stages.run_command(stage, arguments.force or wants_curve, **options)
        results.show_published(stages.run)
        if stage == "evaluate":
            _print_summary(stages)


def _settings(arguments: Namespace) -> Settings:
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    keys = {role: f"data.{role}" for role in DataSettings.model_fields}
    keys |= {"method": "method", "loss": "loss", "schema": "storage.catalog_schema"}
    keys |= {"time_limit": "time_limit", "positive": "select.positive"}
    flags = {key: given[flag] for flag, key in keys.items() if flag in given}
    settings = load_settings(read_config(given.get("config")), arguments.set, flags)
    if settings.data.input is None:
        raise SettingsError("name the table to read with --input")
    data = settings.data.model_copy(update={"input": catalog.resolve(settings.data.input)})
    return settings.model_copy(update={"data": data})


def _for_reading(arguments: Namespace, allowed: tuple[str, ...] = _OF_READING) -> RunFolder:
    """Return the run, with any overrides of how a new file is read."""
    run = RunFolder.open(arguments.run)
    if not all(text.startswith(allowed) for text in arguments.set):
        raise SettingsError(f"this can only --set {', '.join(allowed).replace('.,', '.*,')}")
    if overrides := [text for text in arguments.set if not text.startswith(_OF_DECISIONS)]:
        run.settings = load_settings(run.settings.model_dump_json(), overrides)
    return run


def _print_summary(stages: Pipeline) -> None:
    run, records = stages.run, stages.run.stages
    metrics = upgraded("metrics", stages.engine.read(run.table("metrics")).collect()).to_pandas()
    task, verdict = method_for(run.settled).task, records["evaluate"]["verdict"]
    if (published := model_files.published(run.models)) != (trained := records["index"]["model"]):
        verdict = f"These figures are of model {trained}, and model {published} is the one served."
        verdict += "\n" + (results.verdict(run, str(published)) or {}).get("verdict", "")
    print(summarise(metrics, task, verdict, records["index"]["fell_back"]))
