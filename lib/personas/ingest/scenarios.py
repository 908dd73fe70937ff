"""Read a scenario in the format of ASlib (Bischl et al., 2016)."""

import logging
from dataclasses import dataclass
from typing import Any

import arff
import numpy as np
import pandas as pd
import yaml

from personas.config import TIMEOUT_PENALTY
from personas.errors import InputError
from personas.filesystem import files
from personas.filesystem.locations import absolute

log = logging.getLogger(__name__)

_FOLDS = 10


@dataclass(frozen=True)
class Scenario:
    """Hold an ASlib scenario. Its tables have one row an instance, with repetitions averaged."""

    name: str
    measure: str
    maximise: bool
    cutoff: float | None  # only runtimes have one
    features: pd.DataFrame
    performance: pd.DataFrame  # runtimes are PAR10; a missing quality score is NaN
    feature_costs: pd.Series
    presolved: pd.Series  # while its features were computed
    fold: pd.Series


def read_scenario(folder: str) -> Scenario:
    try:
        return _scenario(absolute(folder))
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
    cutoff = None
    if kind == "runtime":  # where none was set, the longest run shows what was waited for
        stated = description.get("algorithm_cutoff_time")
        cutoff = float(values.max() if stated in (None, "?") else stated)
    if cutoff:
        runs[measure] = values.where(finished & (values <= cutoff), TIMEOUT_PENALTY * cutoff)
    else:
        runs[measure] = values.where(finished)
    performance = runs.groupby(["instance_id", "algorithm"])[measure].mean().unstack()
    absent = len(performance) - runs.groupby("algorithm")["instance_id"].nunique()
    for algorithm, count in absent[absent > 0].items():
        log.warning(f"{algorithm} has no run on {count:,} instances, which count as its failures")
    performance = (
        performance.fillna(TIMEOUT_PENALTY * cutoff) if cutoff else performance.dropna(how="all")
    )

    def by_instance(name: str) -> pd.DataFrame:
        table = _table(f"{folder}/{name}.arff").drop(columns="repetition").set_index("instance_id")
        repeats = table.infer_objects().groupby(level=0)
        joined = repeats.first().assign(**repeats.mean(numeric_only=True))
        return joined.reindex(performance.index)

    costs = pd.Series(0.0, performance.index)
    if cutoff and files.exists(f"{folder}/feature_costs.arff"):
        costs = by_instance("feature_costs").astype(float).sum(axis=1)
    presolved = pd.Series(False, performance.index)
    if cutoff and files.exists(f"{folder}/feature_runstatus.arff"):
        presolved = (by_instance("feature_runstatus") == "presolved").any(axis=1)
    return Scenario(
        name=str(description.get("scenario_id") or folder.rpartition("/")[2]),
        measure="PAR10" if cutoff else measure,
        maximise=str(maximise).lower() == "true",
        cutoff=cutoff,
        features=by_instance("feature_values"),
        performance=performance,
        feature_costs=costs,
        presolved=presolved,
        fold=_folds(f"{folder}/cv.arff", performance.index),
    )


def _folds(location: str, instances: pd.Index) -> pd.Series:
    if not files.exists(location):
        log.info(f"There is no cv.arff, so the instances are dealt into {_FOLDS} folds")
        return pd.Series(np.random.default_rng(0).permutation(len(instances)) % _FOLDS, instances)
    folds = _table(location).sort_values("repetition", kind="stable")
    fold = folds.groupby("instance_id")["fold"].first().reindex(instances)
    if unplaced := int(fold.isna().sum()):
        raise InputError(f"{location} gives no fold for {unplaced} instances")
    return fold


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
