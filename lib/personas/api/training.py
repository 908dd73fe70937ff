"""Train a run from Python."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

import pandas as pd

from personas import logs
from personas.api.runs import Location, Run, listed, load
from personas.config_loading import load_settings
from personas.filesystem import catalog
from personas.filesystem.locations import absolute
from personas.ingest.from_pandas import as_pandas
from personas.store import custom_models
from personas.store.settings_files import read_config

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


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
    """Train a model of a table on Spark, measure it, and store it with its results.

    This does what the command `personas run` does. Called again with the same `output`, it redoes
    only the stages whose settings or input have changed.

    Parameters
    ----------
    data : DataFrame, str or path
        The table: a Spark, pandas or polars frame, a path, or the name of a catalog table.
    output : str or path
        The folder of the run.
    label : str, optional
        The column to predict, which holds numbers or classes. Leave it out only if you give
        `scores` or `costs`.
    id : str, optional
        A column that is unique in every row. Without one, a row is known by its cells.
    time : str, optional
        A column of dates or times. Give it if you will predict later rows, so that the model is
        also tested on the latest ones.
    group : str, optional
        A column such as the customer. Rows with the same value are never split between training
        and testing.
    drop : list of str, optional
        Columns that the model must not use.
    text : list of str, optional
        Columns of free text to learn from.
    predictions : list of str, optional
        Columns that hold your own models' predictions, made before those models saw the rows.
        A `*` in a name stands for any text, here and in the next two.
    costs : list of str, optional
        One column for each algorithm, with a result that should be low, such as its runtime.
        Beside `scores`, these are the prices that a budget pays.
    scores : list of str, optional
        One column for each algorithm, with a result that should be high.
    algorithm : str, optional
        If the table has one row for each run of an algorithm, the column that names it.
    cutoff : float, optional
        The time at which runs were stopped, if the `costs` are runtimes.
    propensity : str, optional
        In a log of past choices, the column with the probability that each choice had.
    regressors : dict, optional
        Your own estimators by name, fitted or not. They replace the built-in pool.
    method : {"informed", "route", "paper"}, optional
        The default, `informed`, runs several models on each row and blends them. The other two
        choose one algorithm before any has run.
    loss : str, optional
        `absolute`, `squared`, `quantile:Q`, `poisson`, `tweedie:POWER`, `log` or `zero_one`.
        The default is `absolute` for numbers and `log` for classes.
    weight : str, optional
        A column that says how much each row counts.
    exposure : str, optional
        A column such as the years insured, over which the label is a total.
    increasing : list of str, optional
        The estimate will never fall as one of these columns rises.
    decreasing : list of str, optional
        The estimate will never rise as one of these columns rises.
    time_limit : float, optional
        The seconds that the call may take. The run chooses its rows, rounds and models to suit.
    positive : optional
        The class that you want to find. Of two classes, the default is the rarer.
    segments : list of str, optional
        The results are also given for each value of these columns.
    config : str or path, optional
        A YAML file of settings, or one of the presets `quick`, `demo` and `paper`.
    settings : dict, optional
        Single settings by their keys, such as `{"pool.folds": 3}`. They override the `config`.

    Returns
    -------
    Run
        The finished run.

    Raises
    ------
    PersonasError
        If the table or a setting cannot be used. The message says what to change.

    Examples
    --------
    >>> import numpy, pandas, personas
    >>> area = numpy.linspace(40, 200, 600)
    >>> houses = pandas.DataFrame({"id": range(600), "area": area, "price": 3 * area})
    >>> run = personas.run(houses, label="price", id="id", output="runs/houses", config="quick")
    >>> run.predict({"area": 100})["estimate"].round(-1).tolist()
    [300.0]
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
    roles |= {role: listed(names) for role, names in lists.items() if names is not None}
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
