"""Settle a model's horizon: which date it goes by, and the time of its last label."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.features.ranges import times_in
from personas.ingest.packing import matrix
from personas.model.predictor import Predictor
from personas.model.selector import Selector
from personas.neighbours.horizon import Horizon
from personas.pool.in_time.links import Factor
from personas.tasks.significance import doubt
from personas.training.context import Context
from personas.training.outlook import time_feature

_LEANING = 0.02  # the share by which the loss rises once the date is shuffled


def horizons(context: Context, model: Predictor) -> tuple[Horizon | None, Horizon | None]:
    """Return the horizon of the model as it is measured, and as it is served."""
    position = time_feature(context) if context.settings.data.time else _date_leant_on(model)
    if position is None:
        return None, None

    def latest(batch: pa.Table) -> pd.DataFrame:
        time = pd.Series(times_in(matrix(batch["features"]), position), name="time")
        return time.groupby(batch["split"].to_pandas().rename("split")).max().reset_index()

    rows = context.table("rows").select("split", "features")
    found = rows.map(latest, {"split": pa.string(), "time": pa.float64()}).collect().to_pandas()
    horizon = Horizon(position=position, last=found["time"][found["split"] != "test"].max())
    if (level := model.pool.outlook.level) and not model.inputs.classes:
        is_relative = isinstance(level.link, Factor)
        horizon = horizon.model_copy(
            update={"growth": level.variance_growth(), "is_relative": is_relative}
        )
    return horizon, horizon.model_copy(update={"last": float(found["time"].max())})


def with_horizon(selector: Selector, horizon: Horizon | None) -> Selector:
    return replace(selector, policy=selector.policy.but(horizon=horizon))


def _date_leant_on(model: Predictor) -> int | None:
    """Return the date whose shuffling raises the loss most, if that is clear on validation rows."""
    monitor, features = model.selector.monitor, model.inputs.encoding.features
    dates = [at for at in model.inputs.encoding.blocks.dates if features[at].part == "value"]
    if not (dates and monitor and model.selector.space.task.has_predictions):
        return None
    weight, rises = monitor.weight / monitor.weight.sum(), {}
    usual = model.losses(monitor.features, monitor.columns, monitor.label) * weight
    for at in dates:
        shuffled = monitor.features.copy()
        shuffled[:, at] = np.roll(shuffled[:, at], 1)  # the rows are in random order
        rise = model.losses(shuffled, monitor.columns, monitor.label) * weight - usual
        if rise.sum() > max(doubt(rise, weight), _LEANING * usual.sum()):
            rises[at] = rise.sum()
    return max(rises, key=rises.__getitem__, default=None)
