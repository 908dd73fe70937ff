"""Start and open runs from Python. Spark is imported only by what needs it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import pandas as pd

from personas import logs
from personas.config_loading import load_settings
from personas.errors import RunError, SettingsError
from personas.filesystem import catalog, files
from personas.filesystem.locations import absolute
from personas.ingest.from_pandas import as_pandas
from personas.model.constraints import Constraints
from personas.stage import LATE_LABELS, LATE_OUTCOMES, TABLES
from personas.store import custom_models, model_files, results
from personas.store.run_folder import RunFolder
from personas.store.settings_files import read_config

if TYPE_CHECKING:
    from pyspark.ml import Transformer
    from pyspark.sql import DataFrame

    from personas.engine import Engine
    from personas.model.explanation import Explanation
    from personas.tasks.stakes import Payoff

Location = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """These are the further flags of `personas select`. `payoff` is `select.payoff`."""

    threshold: float | None
    positive: Any
    payoff: Payoff | None
    explore: float | None
    reasons: int | None
    quantiles: Sequence[float]
    balance: float | None  # only for `predict`


def run(
    data: DataFrame | pd.DataFrame | Location,
    *,
    output: Location,
    label: str | None = None,
    id: str | None = None,
    time: str | None = None,
    group: str | None = None,
    drop: Sequence[str] | None = None,
    text: Sequence[str] | None = None,
    predictions: Sequence[str] | None = None,
    costs: Sequence[str] | None = None,
    scores: Sequence[str] | None = None,
    algorithm: str | None = None,
    cutoff: float | None = None,
    propensity: str | None = None,
    regressors: Mapping[str, Any] | None = None,
    method: str | None = None,
    loss: str | None = None,
    weight: str | None = None,
    exposure: str | None = None,
    increasing: Sequence[str] | None = None,
    decreasing: Sequence[str] | None = None,
    time_limit: float | None = None,
    positive: Any = None,
    segments: Sequence[str] | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Do what `personas run` does, on a DataFrame, a path or a table's name.

    The arguments are its flags.

    `regressors` names estimators or fitted models. `settings` has keys such as `"pairs.count"`.
    """
    began = monotonic()
    from personas.spark import engine as spark
    from personas.training import pipeline

    logs.show_progress()
    roles: dict[str, Any] = {
        "label": label,
        "id": id,
        "time": time,
        "group": group,
        "exposure": exposure,
    }
    roles |= {"algorithm": algorithm, "weight": weight, "cutoff": cutoff, "propensity": propensity}
    lists = {
        "drop": drop,
        "text": text,
        "segments": segments,
        "increasing": increasing,
        "decreasing": decreasing,
    }
    lists |= {"predictions": predictions, "costs": costs, "scores": scores}
    roles |= {role: _listed(names) for role, names in lists.items() if names is not None}
    frame = None
    if isinstance(data, str | os.PathLike):
        roles["input"] = catalog.resolve(os.fspath(data))
    else:
        frame = as_pandas(data)

    flags = dict(settings or {})
    flags |= {f"data.{role}": value for role, value in roles.items() if value is not None}
    others = {"method": method or None, "loss": loss or None, "time_limit": time_limit}
    others["select.positive"] = positive
    flags |= {key: value for key, value in others.items() if value is not None}
    for name in regressors or {}:
        flags[f"pool.regressors.{name}.model"] = custom_models.IN_MEMORY
    chosen = load_settings(read_config(os.fspath(config) if config else None), flags=flags)
    if frame is None or isinstance(frame, pd.DataFrame):
        engine = spark.connect(chosen.data.input, absolute(os.fspath(output)))
    else:
        engine, frame = spark.open_frame(frame)
    with pipeline.start(engine, os.fspath(output), chosen, frame, regressors, began) as stages:
        stages.run_all()
    return load(output)


def load(run: Location, model: str | int | None = None) -> Run:
    """Open a stored run. It speaks for `model`, or else for whichever is published."""
    return Run(os.fspath(run), None if model is None else str(model))


class Run:
    """A stored run gives its verdict and its tables, and selects for new rows.

    Each of its tables is also an attribute: `run.metrics`, `run.personas`.
    """

    def __init__(self, location: str, model: str | None) -> None:
        folder = RunFolder.open(location)
        self._root, self._models, self._model = folder.root, folder.models, model
        if model is not None:
            self._manifest()

    def __repr__(self) -> str:
        return f"personas.load({self._root!r})"

    def __getattr__(self, name: str) -> DataFrame:
        if name not in TABLES:
            raise AttributeError(f"a run has no {name!r}; its tables are {', '.join(TABLES)}")
        return self.table(name)

    @property
    def verdict(self) -> str:
        """Return one sentence on what the model serves as `estimate`, and what that gains."""
        if not (found := results.verdict(self._folder(), version := self._version())):
            raise RunError(f"model {version} has no verdict yet; run the stages up to evaluate")
        return str(found["verdict"])

    @property
    def report(self) -> str:
        """Return the model's report, as HTML."""
        return results.report(self._folder(), self._version())

    def table(self, name: str) -> DataFrame:
        """Return one of the run's Delta tables, on Spark."""
        from personas.spark.engine import SparkEngine, frame_of

        return frame_of(SparkEngine(None, (self._root,)).read(self._location(name)))

    def frame(self, name: str) -> pd.DataFrame:
        """Return one of the run's Delta tables in pandas, with no Spark or Java."""
        return self._engine().fetch(self._location(name)).to_pandas(maps_as_pydicts="strict")

    def select(
        self,
        rows: DataFrame,
        keep: Sequence[str] = (),
        all_predictions: bool = False,
        budget: float | None = None,
        exclude: Sequence[str] = (),
        **options: Unpack[Options],
    ) -> DataFrame:
        """Select for a Spark DataFrame."""
        from personas.serving.selecting import NewRows, Selecting, select
        from personas.spark.engine import frame_of, open_frame

        if isinstance(as_pandas(rows), pd.DataFrame):
            raise SettingsError("select takes a Spark DataFrame; for pandas, use predict")
        constraints = Constraints(budget, _listed(exclude), **options)
        asked = Selecting(self._manifest(), constraints, all_predictions)
        (_, source) = open_frame(rows)
        new = NewRows.of(source, asked.inputs, _listed(keep), self._folder().settings)
        return frame_of(select(new, asked, None)[0])

    def predict(
        self,
        rows: pd.DataFrame | Mapping[str, Any] | list[Mapping[str, Any]],
        all_predictions: bool = False,
        budget: float | None = None,
        exclude: Sequence[str] = (),
        **options: Unpack[Options],
    ) -> pd.DataFrame:
        """Select without Spark or Java, for a DataFrame with its index, or a dict for each row."""
        if isinstance(rows, Mapping | list):
            rows = pd.DataFrame([rows] if isinstance(rows, Mapping) else rows)
        if not isinstance(rows := as_pandas(rows), pd.DataFrame):
            raise SettingsError("predict takes a pandas DataFrame or dicts; for Spark, use select")
        manifest, constraints = self._manifest(), Constraints(budget, _listed(exclude), **options)
        chosen = constraints.select(model_files.load(manifest), rows, all_predictions)
        return chosen.assign(model=model_files.version_of(manifest))

    def transformer(
        self, budget: float | None = None, exclude: Sequence[str] = (), **options: Unpack[Options]
    ) -> Transformer:
        """Return a Spark ML stage that adds the selection's columns, by the present model."""
        from personas.spark.transformer import PersonaTransformer

        constraints = Constraints(budget, _listed(exclude), **options)
        return PersonaTransformer.of(self._manifest(), constraints)

    def explain(
        self, id: object, input: DataFrame | pd.DataFrame | Location | None = None
    ) -> Explanation:
        """Explain how a row gets its answer. Its id is one of `input`, or else of the run."""
        from personas.local import engine as local
        from personas.serving.explain import explain
        from personas.spark.engine import open_frame

        run, model, source = self._folder(), self._manifest(), as_pandas(input)
        if isinstance(source, str | os.PathLike):
            place = catalog.resolve(os.fspath(source))
            return local.first(
                lambda connect: explain(connect(place, run.root), run, model, id, place)
            )
        if source is None or isinstance(source, pd.DataFrame):
            return explain(self._engine(), run, model, id, source)
        engine, opened = open_frame(source)
        return explain(engine, run, model, id, opened)

    def _repr_html_(self) -> str | None:
        """Show the run in a notebook. One that has no verdict yet gets its plain `repr`."""
        from personas.report import notebook

        try:
            version, verdict, folder = self._version(), self.verdict, self._folder()
        except RunError:
            return None
        is_latest = folder.stages.get("index", {}).get("model") == version
        shown = (name for name in notebook.TABLES if is_latest and name in folder.written_tables)
        return notebook.render(self._root, version, verdict, {n: self.frame(n) for n in shown})

    def _engine(self) -> Engine:
        from personas.spark import engine as spark

        return spark.connect(None, self._root)

    def _location(self, name: str) -> str:
        written = (folder := self._folder()).written_tables
        engine = self._engine()
        written += (n for n in (LATE_LABELS, LATE_OUTCOMES) if engine.is_table(folder.table(n)))
        if name not in written:
            raise RunError(f"the run has no table {name!r}; it has {', '.join(written) or 'none'}")
        return folder.table(name)

    def _version(self) -> str:
        return model_files.version_of(self._manifest())

    def _folder(self) -> RunFolder:
        return RunFolder.open(self._root)

    def _manifest(self) -> files.StoredFile:
        return model_files.manifest(self._models, self._model)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
