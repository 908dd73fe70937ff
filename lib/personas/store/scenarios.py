"""Read a scenario in the format of ASlib (Bischl et al., 2016)."""

from dataclasses import dataclass
from typing import Any

import arff
import numpy as np
import pandas as pd
import yaml

from personas.errors import InputError
from personas.store import files

PENALTY = 10


@dataclass(frozen=True)
class Scenario:
    """Every table has one row an instance. Repetitions are averaged."""

    name: str
    measure: str
    maximise: bool
    cutoff: float | None  # only runtimes have one
    features: pd.DataFrame
    performance: pd.DataFrame  # runtimes are PAR10; a missing quality score is NaN
    feature_costs: pd.Series
    fold: pd.Series


def read_scenario(folder: str) -> Scenario:
    try:
        return _scenario(files.absolute(folder))
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the scenario in {folder} lacks {error}, which ASlib requires") from error
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"the scenario in {folder} cannot be read: {error}") from error


def _scenario(folder: str) -> Scenario:
    description = yaml.safe_load(_text(f"{folder}/description.txt"))
    measure, maximise, kind = (
        _first(description[key]) for key in ("performance_measures", "maximize", "performance_type")
    )
    runs = _table(f"{folder}/algorithm_runs.arff")
    values, finished = runs[measure].astype(float), runs["runstatus"] == "ok"
    cutoff = float(description["algorithm_cutoff_time"]) if kind == "runtime" else None
    if cutoff:
        runs[measure] = values.where(finished & (values <= cutoff), PENALTY * cutoff)
    else:
        runs[measure] = values.where(finished)
    performance = runs.groupby(["instance_id", "algorithm"])[measure].mean().unstack()
    performance = performance.fillna(PENALTY * cutoff) if cutoff else performance.dropna(how="all")

    def by_instance(name: str) -> pd.DataFrame:
        table = _table(f"{folder}/{name}.arff").drop(columns="repetition").set_index("instance_id")
        return table.astype(float).groupby(level=0).mean().reindex(performance.index)

    costs = pd.Series(0.0, performance.index)
    if cutoff and files.exists(f"{folder}/feature_costs.arff"):
        costs = by_instance("feature_costs").sum(axis=1)
    folds = _table(f"{folder}/cv.arff").sort_values("repetition", kind="stable")
    fold = folds.groupby("instance_id")["fold"].first().reindex(performance.index)
    if unplaced := int(np.isnan(fold).sum()):
        raise InputError(f"{folder}/cv.arff gives no fold for {unplaced} instances")
    return Scenario(
        name=str(description.get("scenario_id") or folder.rpartition("/")[2]),
        measure="PAR10" if cutoff else measure,
        maximise=str(maximise).lower() == "true",
        cutoff=cutoff,
        features=by_instance("feature_values"),
        performance=performance,
        feature_costs=costs,
        fold=fold,
    )


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) else value


def _text(location: str) -> str:
    if not files.is_file(location):
        raise InputError(f"{location} is missing; give the folder of one ASlib scenario")
    return files.read(location).decode("utf-8-sig")


def _table(location: str) -> pd.DataFrame:
    try:
        content = arff.loads(_text(location))
    except arff.ArffException as error:
        raise InputError(f"{location} is not valid ARFF: {error}") from error
    return pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
