"""Turn the settings into the pool's members: grid points to try, and models that come fitted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from personas.config import Settings
from personas.errors import SettingsError
from personas.features.decoding import Decoder
from personas.features.inputs import InputRecord
from personas.ingest import names
from personas.pool import custom
from personas.pool.built_in import CLASSIFIERS, REGRESSORS
from personas.pool.candidates import Candidate, grid_points
from personas.pool.custom import CustomEstimator, FittedModel
from personas.pool.published import PUBLISHED
from personas.pool.recipes import Recipe


def built_in(settings: Settings) -> dict[str, Recipe]:
    recipes = CLASSIFIERS if settings.has_classes else _regressors(settings)
    if unknown := [name for name in settings.built_in if name not in recipes]:
        kind = "classes" if settings.has_classes else "numbers"
        raise SettingsError(
            f"pool.algorithms: {unknown[0]} does not predict {kind}; "
            f"choose among {', '.join(recipes)}, or say with --loss what kind of label this is"
        )
    return {name: replace(recipes[name], effort=settings.pool.effort) for name in settings.built_in}


def _regressors(settings: Settings) -> dict[str, Recipe]:
    return PUBLISHED if settings.pool.published else REGRESSORS


def check(settings: Settings, models: Mapping[str, Any]) -> None:
    """Refuse a pool that could not be fitted.

    Before the table is read, its label may be of either kind.
    """
    for name, grid in settings.pool.grids.items():
        if (name in REGRESSORS) != (name in CLASSIFIERS):
            grid_points(name, grid, (_regressors(settings) | CLASSIFIERS)[name])
    try:
        to_fit(settings, models)
    except SettingsError as as_numbers:
        try:
            to_fit(settings.settled(loss="log"), models)
        except SettingsError:
            raise as_numbers from None


def to_fit(
    settings: Settings, models: Mapping[str, Any], decoder: Decoder | None = None
) -> list[Candidate]:
    """Return every grid point. `models` are the user's objects, by name."""
    grids: Mapping[Any, Any] = settings.pool.grids
    grid = [
        point
        for name, recipe in built_in(settings).items()
        for point in grid_points(name, grids.get(name, {}), recipe)
    ]
    for name, regressor in settings.pool.regressors.items():
        if regressor.fitted:
            continue
        estimator = models.get(name)
        if regressor.estimator:
            estimator = custom.instantiate(name, regressor.estimator, regressor.parameters)
        own = (
            custom.custom_estimator(name, estimator, regressor, decoder)
            if decoder
            else CustomEstimator(estimator)
        )
        grid += grid_points(name, regressor.grid, own)
    return grid


def fitted_elsewhere(
    settings: Settings, models: Mapping[str, Any], record: InputRecord
) -> dict[str, FittedModel]:
    raw, classes = {column.name: column for column in record.raw}, record.classes
    members = {name: FittedModel((raw[name],)) for name in record.answers}
    if classes:
        members = {
            name: FittedModel(tuple(map(raw.__getitem__, own)), None, classes, (*own.values(),))
            for name, own in record.class_columns.items()
        }
    for name, regressor in settings.pool.regressors.items():
        if regressor.fitted:
            # A model wants each column under the name that it learnt, whatever the file's case.
            columns = (
                raw[names.require(wanted, list(raw), name)].model_copy(update={"name": wanted})
                for wanted in regressor.columns or ()
            )
            members[name] = FittedModel(tuple(columns), models[name], classes)
    exposure = record.exposure and raw[record.exposure].slot
    return {name: replace(each, exposure=exposure) for name, each in members.items()}
