"""Open a stored run from Python, read its results and select with it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import pandas as pd

from personas.errors import RunError, SettingsError
from personas.filesystem import catalog, files
from personas.ingest.from_pandas import as_pandas
from personas.model.constraints import Constraints
from personas.stage import LATE_LABELS, LATE_OUTCOMES, TABLES
from personas.store import model_files, results
from personas.store.run_folder import RunFolder

if TYPE_CHECKING:
    from pyspark.ml import Transformer
    from pyspark.sql import DataFrame

    from personas.engine import Engine
    from personas.model.explanation import Explanation
    from personas.tasks.decision_rule import Payoff

Location = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """List the further flags of `personas select`, as keywords. `payoff` is `select.payoff`."""

    threshold: float | None
    positive: Any
    payoff: Payoff | None
    explore: float | None
    reasons: int | None
    quantiles: Sequence[float]
    balance: float | None  # only for `predict`


def load(run: Location, model: str | int | None = None) -> Run:
    """Open a stored run. This starts no Spark.

    Parameters
    ----------
    run : str or path
        The folder of the run.
    model : int or str, optional
        The version of the model to use. By default it is whichever is published at the time of
        each call.

    Returns
    -------
    Run

    Examples
    --------
    >>> run = personas.load("runs/houses", model=1)
    >>> run.predict({"area": 100})["model"].tolist()
    ['1']
    """
    return Run(os.fspath(run), None if model is None else str(model))


class Run:
    """A trained model together with the tables that say how good it is.

    Get one from `personas.run` or `personas.load`. Each of its tables is also an attribute that
    gives a Spark DataFrame, such as `run.metrics`.

    Parameters
    ----------
    location : str
        The folder of the run.
    model : str or None
        The version of the model to use, or None for whichever is published.

    Examples
    --------
    >>> run = personas.load("runs/houses")
    >>> run.regressors.count()
    8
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
        """Say in one sentence what the model serves as `estimate`, and what that gains.

        Examples
        --------
        >>> run.verdict.startswith("On this table, use")
        True
        """
        if not (found := results.verdict(self._folder(), version := self._version())):
            raise RunError(f"model {version} has no verdict yet; run the stages up to evaluate")
        return str(found["verdict"])

    @property
    def report(self) -> str:
        """Return the model's report, as one page of HTML.

        Examples
        --------
        >>> "<h1>" in run.report
        True
        """
        return results.report(self._folder(), self._version())

    def table(self, name: str) -> DataFrame:
        """Read one of the run's Delta tables with Spark.

        Parameters
        ----------
        name : str
            Such as `metrics`, `regressors`, `importance`, `personas` or `selections`.

        Returns
        -------
        pyspark.sql.DataFrame

        Examples
        --------
        >>> run.table("rows").count()
        600
        """
        from personas.spark.engine import SparkEngine, frame_of

        return frame_of(SparkEngine(None, (self._root,)).read(self._location(name)))

    def frame(self, name: str) -> pd.DataFrame:
        """Read one of the run's Delta tables into pandas. This needs no Spark or Java.

        Parameters
        ----------
        name : str
            Such as `metrics`, `regressors`, `importance`, `personas` or `selections`.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> run.frame("importance")["column"].tolist()
        ['area']
        """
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
        """Answer each row of a Spark DataFrame.

        The input is checked at once and the answers are computed lazily, so cache a costly input.

        Parameters
        ----------
        rows : pyspark.sql.DataFrame
            Rows with the columns that the model reads, and the run's id if it has one.
        keep : list of str, optional
            Columns of the input to copy to the result.
        all_predictions : bool, default False
            Also give the prediction of every algorithm in the pool.
        budget : float, optional
            For a run on scores and costs, the most that a row may cost on average.
        exclude : list of str, optional
            Algorithms that must not be picked.
        **options
            Any of `reasons`, `quantiles`, `threshold`, `positive`, `payoff` and `explore`, which
            `predict` describes.

        Returns
        -------
        pyspark.sql.DataFrame
            The id, the kept columns, and the columns that `predict` gives.

        Examples
        --------
        >>> new = spark.createDataFrame([(1, 100.0)], "id long, area double")
        >>> round(run.select(new, keep=["area"]).first()["estimate"], -1)
        300.0
        """
        from personas.serving.selecting import NewRows, Selecting, select
        from personas.spark.engine import frame_of, open_frame

        if isinstance(as_pandas(rows), pd.DataFrame):
            raise SettingsError("select takes a Spark DataFrame; for pandas, use predict")
        constraints = Constraints(budget, listed(exclude), **options)
        asked = Selecting(self._manifest(), constraints, all_predictions)
        (_, source) = open_frame(rows)
        new = NewRows.of(source, asked.inputs, listed(keep), self._folder().settings)
        return frame_of(select(new, asked, None)[0])

    def predict(
        self,
        rows: pd.DataFrame | Mapping[str, Any] | list[Mapping[str, Any]],
        all_predictions: bool = False,
        budget: float | None = None,
        exclude: Sequence[str] = (),
        **options: Unpack[Options],
    ) -> pd.DataFrame:
        """Answer rows in this process, with no Spark or Java.

        Parameters
        ----------
        rows : DataFrame, dict or list of dict
            Rows with the columns that the model reads. Any others are ignored.
        all_predictions : bool, default False
            Also give the prediction of every algorithm in the pool.
        budget : float, optional
            For a run on scores and costs, the most that a row may cost on average.
        exclude : list of str, optional
            Algorithms that must not be picked.
        reasons : int, optional
            Add this many of the columns that moved each row's estimate most.
        quantiles : list of float, optional
            Add the label's quantiles at these levels.
        threshold : float, optional
            Choose the positive class wherever its probability is at least this.
        positive : optional
            The class that `threshold` is about, if not the run's own positive class.
        payoff : dict, optional
            What each decision earns, by true class and then by chosen class. The class with the
            highest expected payoff is chosen.
        explore : float, optional
            For a router, the share of the rows to send to another algorithm than the best.
        balance : float, optional
            With a `budget` and one row a call, what the earlier calls have left unspent.

        Returns
        -------
        pandas.DataFrame
            It has the index of `rows`. Use the column `estimate`. `lower` and `upper` bound the
            label with 90% confidence, and `algorithm` is the one model to trust most on the row.

        Examples
        --------
        >>> answers = run.predict([{"area": 60}, {"area": 150}], reasons=1)
        >>> answers["estimate"].round(-1).tolist()
        [180.0, 450.0]
        >>> answers["reasons"][0][0]["column"]
        'area'
        """
        if isinstance(rows, Mapping | list):
            rows = pd.DataFrame([rows] if isinstance(rows, Mapping) else rows)
        if not isinstance(rows := as_pandas(rows), pd.DataFrame):
            raise SettingsError("predict takes a pandas DataFrame or dicts; for Spark, use select")
        manifest, constraints = self._manifest(), Constraints(budget, listed(exclude), **options)
        chosen = constraints.select(model_files.load(manifest), rows, all_predictions)
        return chosen.assign(model=model_files.version_of(manifest))

    def transformer(
        self, budget: float | None = None, exclude: Sequence[str] = (), **options: Unpack[Options]
    ) -> Transformer:
        """Make a Spark ML stage that adds the answers to a DataFrame or a stream.

        It stays with the model that is published now, and reads it from the run's folder.

        Parameters
        ----------
        budget : float, optional
            For a run on scores and costs, the most that a row may cost on average.
        exclude : list of str, optional
            Algorithms that must not be picked.
        **options
            Any of `reasons`, `quantiles`, `threshold`, `positive`, `payoff` and `explore`, which
            `predict` describes.

        Returns
        -------
        pyspark.ml.Transformer

        Examples
        --------
        >>> new = spark.createDataFrame([(100.0,)], "area double")
        >>> run.transformer().transform(new).columns[:2]
        ['area', 'algorithm']
        """
        from personas.spark.transformer import PersonaTransformer

        constraints = Constraints(budget, listed(exclude), **options)
        return PersonaTransformer.of(self._manifest(), constraints)

    def explain(
        self, id: object, input: DataFrame | pd.DataFrame | Location | None = None
    ) -> Explanation:
        """Say how one row gets its answer.

        Parameters
        ----------
        id : str or int
            The row's id. In a run without an id column, it is the `row_id` of its selection.
        input : DataFrame, str or path, optional
            The table that holds the row, unless it is one of the run's own.

        Returns
        -------
        Explanation
            Print it to read it. It includes the nearest training rows, so use `.text()` for
            anything that you send to the person whose row it is.

        Examples
        --------
        >>> run.explain(42).reasons["column"].tolist()
        ['area']
        """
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


def listed(names: Sequence[str]) -> list[str]:
    """Let one name stand for a list of it."""
    return [names] if isinstance(names, str) else list(names)
