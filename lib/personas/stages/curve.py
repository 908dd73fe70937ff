"""Trace the pool's learning curve, from which Tyrrell et al. (2020) read how many rows it needs."""

from functools import partial
from typing import Any

import pandas as pd

from personas import caps
from personas.errors import SettingsError
from personas.pool import members
from personas.pool.candidates import Candidate, Figures
from personas.pool.fitting import Failure
from personas.pool.labelled import PoolRows
from personas.stages.fit import fitter
from personas.store import custom_models
from personas.tasks.task import Task
from personas.training.context import Context, Facts
from personas.training.pool_rows import drawn_rows

_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_FEWEST_ROWS = 12


def perform(context: Context) -> Facts:
    """Measure the validation loss on growing samples, up to twice the size of the pool's."""
    pool = context.run.part("pool_rows").get()
    settings = context.settings
    grid = members.to_fit(
        settings, custom_models.stored(context.run), context.run.part("decoder").get()
    )
    chosen, task = context.current["fit"]["parameters"], context.method.task
    if not (tuned := [each for each in grid if _was_chosen(each, chosen)]):
        raise SettingsError("this run fits no algorithm, so it has no learning curve")
    judged, _ = drawn_rows(context, ["validation"], caps.LEARNING_CURVE_ROWS)
    train, _ = drawn_rows(context, ["train"], 2 * len(pool))
    wanted = {min(max(int(part * len(train)), _FEWEST_ROWS), len(train)) for part in _SHARES}
    points = [(candidate, size) for size in sorted(wanted, reverse=True) for candidate in tuned]
    results = fitter(context).attempts(partial(_trial, train, judged, task), points)
    records = [
        {"algorithm": candidate.algorithm, "rows": size, **result._asdict()}
        for (candidate, size), result in zip(points, results, strict=True)
        if not isinstance(result, Failure)
    ]
    context.write_table("learning_curve", pd.DataFrame(records))
    return {"pool_rows": len(pool)}


def _was_chosen(point: Candidate, chosen: dict[str, Any]) -> bool:
    """Tell whether the run chose this point of an algorithm's grid.

    What was chosen also has the length at which it stopped, and that suits one size only.
    """
    own = chosen.get(point.algorithm)
    return own is not None and own | point.parameters == own


def _trial(rows: PoolRows, judged: PoolRows, task: Task, part: tuple[Candidate, int]) -> Figures:
    candidate, size = part
    return candidate.trial(rows[:size], judged, task)
