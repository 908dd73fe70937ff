"""Time a small probe, and choose the settings with which the run fits its time limit."""

import logging
import time

import numpy as np
import pandas as pd

from personas.logs import duration
from personas.planning import forecast, probe
from personas.planning.plan import plan
from personas.pool import members
from personas.stages.fit import fitter
from personas.store import custom_models
from personas.training.context import Context, Facts
from personas.training.pool_rows import pool_rows

log = logging.getLogger(__name__)

_SLOW_TO_LOAD, _ROOM_FOR_IT = "mlp", 60  # seconds on the reference core


def perform(context: Context) -> Facts:
    context.withdraw()  # or the settings would be those of the last plan
    settings, splits = context.settings, context.current["prepare"]["splits"]
    grid = members.to_fit(
        settings, custom_models.stored(context.run), context.run.part("decoder").get()
    )
    is_tight = len(settings.built_in) > 2 and context.seconds_left() < _ROOM_FOR_IT * probe.pace()
    tried = [point for point in grid if not (is_tight and point.algorithm == _SLOW_TO_LOAD)]
    probes = probe.probes(fitter(context), tried, pool_rows(context)[0])
    work = forecast.Workload(
        **splits,
        features=context.current["prepare"]["features"],
        classes=context.inputs.classes,
        probes={each.algorithm: probes.get(each.algorithm, probe.UNTRIED) for each in grid},
        pace=float(np.median([each.pace for each in probes.values()] or probe.pace())),
        cores=context.engine.cores,
        commit=_commit_seconds(context),
    )
    chosen = plan(settings, work, left := context.seconds_left())
    log.info(f"The plan needs at most {duration(chosen.verdict_seconds)} more to reach a verdict")
    if chosen.verdict_seconds > left:
        least = float(settings.time_limit or 0) - left + chosen.verdict_seconds
        log.warning(f"Even the smallest model may overrun: this table asks for {least:.0f} s")
    return vars(chosen) | {"pace": work.pace, "commit": work.commit}


def _commit_seconds(context: Context) -> float:
    """Time one small Delta commit.

    A small run is mostly small writes, whose time depends on the storage.
    """
    began = time.perf_counter()
    context.engine.write(
        context.engine.small_table(pd.DataFrame({"a": [0]})), context.scratch.place()
    )
    return time.perf_counter() - began
