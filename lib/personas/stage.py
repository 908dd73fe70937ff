"""Define the stages. The command, `status` and resuming all follow from this declaration."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class Stage:
    name: str
    purpose: str
    after: tuple[str, ...] = ()  # the stages whose outputs it reads; with none, it reads the source
    tables: tuple[str, ...] = ()  # that it may write
    settings: tuple[str, ...] = ()  # the keys or sections on which it depends
    counts: str = ""  # for `status`, filled from its record
    part_of: str | None = None  # if another stage's command performs it
    on_request: bool = False

    @property
    def code(self) -> ModuleType:
        """Return its module, which has `perform(context)`.

        It may also have `resolved(settings)`, for what unset settings mean, and
        `also_after(settings)`, for the stages that only some settings make it read.
        """
        return import_module(f"personas.stages.{self.name}")


_IN_ORDER = (
    Stage(
        "prepare",
        "start a run: read, split and encode the table",
        tables=("rows", "skipped_lines"),
        settings=(
            "seed",
            "data",
            "csv",
            "columns",
            "text",
            "split",
            "storage",
            "pool_needs",
            "loss",
        ),
        counts="{usable_rows:,} rows, {features} features",
    ),
    Stage(
        "plan",
        "choose the settings that fit the time limit",
        after=("prepare",),
        settings=("time_limit", "method", "pool", "pairs", "train", "index", "evaluate"),
        counts="at most {verdict_seconds:,.0f} s to a verdict",
        part_of="fit",
        on_request=True,
    ),
    Stage(
        "fit",
        "tune and fit the pool of algorithms",
        after=("prepare",),
        tables=("regressors",),
        settings=("pool", "time_limit"),
        counts="{regressors} algorithms",
    ),
    Stage(
        "score",
        "record every algorithm's error on every row",
        after=("fit",),
        tables=("errors",),
        counts="{rows:,} rows",
    ),
    Stage(
        "normalize",
        "turn errors into performance vectors",
        after=("score",),
        tables=("performance",),
        settings=("normalize",),
    ),
    Stage(
        "pairs",
        "draw the four kinds of pair",
        after=("normalize",),
        tables=("pairs",),
        settings=("pairs",),
        counts="{pairs:,} pairs",
    ),
    Stage(
        "train",
        "train the Siamese network",
        after=("score",),
        settings=("method", "train", "select.k", "index.max_rows"),
        counts="{steps:,} steps on {device}",
    ),
    Stage(
        "rivals",
        "fit the baselines",
        after=("score",),
        tables=("rivals",),
        settings=("evaluate", "select.k"),
        part_of="index",
    ),
    Stage(
        "index",
        "index the train rows, decide what to serve, and publish the model",
        after=("train", "rivals"),
        tables=("embeddings",),
        settings=("index", "select", "publish"),
        counts="{rows:,} rows, recall {recall:.3f}, model {model}",
    ),
    Stage(
        "select",
        "pick an algorithm for new rows, or for the run's test rows",
        after=("index",),
        tables=("selections",),
        counts="{rows:,} rows",
    ),
    Stage(
        "evaluate",
        "compare the selections with the baselines, or with labels that came later",
        after=("select", "rivals"),
        tables=("metrics", "pick_shares", "ranks", "personas", "frontier"),
        counts="personas: {personas}",
    ),
    Stage(
        "drivers",
        "measure each column's importance, and the results by segment",
        after=("select",),
        tables=("importance", "segments"),
        counts="{columns:,} columns",
        part_of="report",
    ),
    Stage(
        "curve",
        "refit the pool at five sizes",
        after=("fit",),
        tables=("learning_curve",),
        part_of="report",
        on_request=True,
    ),
    Stage(
        "report",
        "write report.html",
        after=("evaluate", "pairs", "drivers"),
        settings=("mlflow",),
    ),
)
STAGES = {stage.name: stage for stage in _IN_ORDER}
LATE_LABELS, LATE_OUTCOMES = "late_labels", "late_outcomes"  # the tables that `update` writes
TABLES = (*(table for stage in _IN_ORDER for table in stage.tables), LATE_LABELS, LATE_OUTCOMES)
