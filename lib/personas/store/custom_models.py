"""Store the user's model objects. A run keeps a copy of each, named by its digest."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import joblib

from personas.config import OwnRegressor, Settings
from personas.errors import SettingsError
from personas.filesystem import files
from personas.filesystem.files import StoredFile
from personas.filesystem.locations import absolute
from personas.pool import custom
from personas.store.run_folder import RunFolder

IN_MEMORY = "in memory"


@dataclass(frozen=True)
class CustomModels:
    settings: Settings  # each model by its digest, with what looking at it showed
    models: dict[str, Any]
    contents: dict[str, bytes]

    def store(self, run: RunFolder) -> None:
        for digest, content in self.contents.items():
            if files.digest(_location(run, digest)) != digest:
                files.write(_location(run, digest), content)


def gather(settings: Settings, objects: Mapping[str, Any]) -> CustomModels:
    """Read the files that the settings name. `objects` are the models that are `IN_MEMORY`."""
    regressors, models, contents = dict(settings.pool.regressors), {}, {}
    for name, regressor in regressors.items():
        if regressor.model is None:
            continue
        if name in objects:
            model, content = objects[name], cloudpickle.dumps(objects[name])
        else:
            model, content = _read(name, absolute(regressor.model))
        digest = hashlib.sha256(content).hexdigest()
        models[name], contents[digest] = model, content
        regressors[name] = _described(name, regressor, model).model_copy(update={"model": digest})
    pool = settings.pool.model_copy(update={"regressors": regressors})
    return CustomModels(settings.model_copy(update={"pool": pool}), models, contents)


def stored(run: RunFolder) -> dict[str, Any]:
    return {
        name: joblib.load(io.BytesIO(StoredFile(_location(run, each.model), each.model).read()))
        for name, each in run.settings.pool.regressors.items()
        if each.model
    }


def _location(run: RunFolder, digest: str) -> str:
    return f"{run.work}/own/{digest}.pkl"


def _read(name: str, location: str) -> tuple[Any, bytes]:
    if not files.is_file(location):
        raise SettingsError(f"pool.regressors.{name}.model: there is no file at {location}")
    content = files.read(location)
    try:
        return joblib.load(io.BytesIO(content)), content
    except Exception as error:  # a pickle can raise anything
        raise SettingsError(
            f"pool.regressors.{name}.model: {location} is no pickle that opens here ({error!r})"
        ) from error


def _described(name: str, regressor: OwnRegressor, model: Any) -> OwnRegressor:
    if not hasattr(model, "predict"):
        raise SettingsError(f"the regressor {name} is a {type(model).__name__} and has no predict")
    if not (custom.is_fitted(model) if regressor.fitted is None else regressor.fitted):
        return regressor.model_copy(update={"fitted": False})
    if regressor.grid:
        raise SettingsError(f"the regressor {name} is fitted; set fitted to false to use its grid")
    known = custom.columns_of(model)
    is_reordered = regressor.columns and set(regressor.columns) == set(known)
    if not (columns := known if is_reordered else regressor.columns or known):
        raise SettingsError(
            f"the regressor {name} is fitted and does not know its columns; "
            f"list them in order in pool.regressors.{name}.columns"
        )
    return regressor.model_copy(update={"fitted": True, "columns": columns})
