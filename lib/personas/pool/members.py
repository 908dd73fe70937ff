"""From the settings to the pool's members: grid points to try, and models that come fitted."""

from collections.abc import Mapping
from typing import Any

from personas.config import Settings
from personas.features import names
from personas.features.encoding import Encoding
from personas.features.inputs import InputRecord
from personas.pool import custom
from personas.pool.algorithms import Candidate, candidates, grid_points
from personas.pool.custom import CustomRegressor, FittedModel


def to_fit(
    settings: Settings, models: Mapping[str, Any], encoding: Encoding | None = None
) -> list[Candidate]:
    """`models` are the user's objects, by name. Without `encoding`, this only checks the grids."""
    grid = candidates(settings.built_in, settings.pool.grids)
    for name, regressor in settings.pool.regressors.items():
        if regressor.fitted:
            continue
        estimator = models.get(name)
        if regressor.estimator:
            estimator = custom.instantiate(name, regressor.estimator, regressor.parameters)
        positions = None
        if encoding and regressor.columns:
            positions = custom.positions_of(name, regressor.columns, encoding)
        grid += grid_points(name, regressor.grid, CustomRegressor(estimator, positions))
    return grid


def fitted_elsewhere(
    settings: Settings, models: Mapping[str, Any], record: InputRecord
) -> dict[str, FittedModel]:
    raw = {column.name: column for column in record.raw}
    members = {name: FittedModel((raw[name],)) for name in record.answers}
    for name, regressor in settings.pool.regressors.items():
        if regressor.fitted:
            # A model wants each column under the name that it learnt, whatever the file's case.
            columns = (
                raw[names.require(wanted, list(raw), name)].model_copy(update={"name": wanted})
                for wanted in regressor.columns or ()
            )
            members[name] = FittedModel(tuple(columns), models[name])
    return members
