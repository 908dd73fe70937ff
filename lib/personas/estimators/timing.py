"""Fit an estimator's training to its time limit, by the pipeline's plan."""

import math
import time
from numbers import Real
from typing import Any

from personas.errors import SettingsError
from personas.estimators.training import Split
from personas.methods import method_for
from personas.methods.method import Method
from personas.planning import probe
from personas.planning.forecast import Workload
from personas.planning.plan import plan, remark, too_short
from personas.pool import members
from personas.pool.fitting import PoolFitter
from personas.pool.labelled import PoolRows

# An estimator learns from every row and has no baselines, and a plan leaves alone what is set.
_FIXED = {
    **dict.fromkeys(("split.pool_rows", "train.max_rows", "index.max_rows"), 2**31),
    "evaluate.rivals": [],
    "pool.cross_fit": True,
}


def checked(limit: Any) -> float | None:
    if limit is not None and not (isinstance(limit, Real) and 0 < float(limit) < math.inf):
        raise SettingsError(f"time_limit is {limit!r}: give a number of seconds above 0, or None")
    return None if limit is None else float(limit)


def planned(
    method: Method,
    classes: tuple[str, ...],
    rows: PoolRows,
    split: Split,
    began: float,
    fits_pool: bool,
) -> tuple[Method, str]:
    """Return the method under its plan, and what the verdict adds.

    A user's own pool has been fitted by now, and only what follows it is planned.
    """
    settings = method.settings
    if settings.time_limit is None or not split.validation.any():
        return method, ""
    train, grid = rows[split.train], members.to_fit(settings, {}) if fits_pool else []
    probes = probe.probes(PoolFitter(method.task), grid, train)
    sizes = len(train), int(split.validation.sum()), int(split.test.sum())
    work = Workload(0, *sizes, rows.features.shape[1], classes, probes, probe.pace())
    spent = time.monotonic() - began
    chosen = plan(settings.overridden(_FIXED), work, settings.time_limit - spent)
    if fits_pool and (least := spent + chosen.verdict_seconds) > settings.time_limit:
        raise too_short(settings.time_limit, least)
    method = method_for(settings.overridden(chosen.overrides), classes)
    return method, f" {remark(settings.time_limit, chosen.left_out)}"
