"""The pool's learning curve, from which Tyrrell et al. (2020) read how many rows it needs."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from personas.errors import SettingsError
from personas.pool import members
from personas.pool.algorithms import Candidate, PoolRows
from personas.spark.context import Context, Facts
from personas.spark.frames import matrix
from personas.spark.samples import in_split, sample
from personas.spark.stages.fit import on_executors
from personas.store import custom_models
from personas.tasks.losses import Loss

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1, 2)
_JUDGED_ROWS = 10_000
_FEWEST_ROWS = 12


def perform(context: Context) -> Facts:
    """Validation MAE after fitting on train rows: an eighth to twice as many as the pool has."""
    rows, pool = context.table("rows"), context.run.part("pool_rows").get()
    grid = members.to_fit(
        context.settings, custom_models.stored(context.run), context.inputs.encoding
    )
    chosen, loss = context.current["fit"]["parameters"], context.method.task.loss
    if not (tuned := [each for each in grid if chosen.get(each.algorithm) == each.parameters]):
        raise SettingsError("this run fits no regressor, so it has no learning curve")
    width, columns = pool.blocks.width, ("row_id", "label", "features")
    judged = sample(in_split(rows, "validation").select(*columns), _JUDGED_ROWS, width)
    train = sample(in_split(rows, "train").select(*columns), 2 * len(pool.label), width)
    both = replace(
        pool,
        features=np.vstack([matrix(table["features"]) for table in (judged, train)]),
        label=np.concatenate([table["label"].to_numpy() for table in (judged, train)]),
        fold=np.repeat([0, 1], [len(judged), len(train)]),
    )
    wanted = {min(max(int(part * len(pool.label)), _FEWEST_ROWS), len(train)) for part in _SHARES}
    points = [(candidate, size) for size in sorted(wanted, reverse=True) for candidate in tuned]
    tasks = [partial(_trial, candidate, len(judged) + size, loss) for candidate, size in points]
    results = on_executors(rows.sparkSession, context.scratch.share(both), tasks)
    records = [
        (candidate.algorithm, size, *result)
        for (candidate, size), result in zip(points, results, strict=True)
        if not isinstance(result, str)
    ]
    context.write_table(
        "learning_curve", pd.DataFrame(records, columns=["algorithm", "rows", "mae", "r2"])
    )
    return {"pool_rows": len(pool.label)}


def _trial(
    candidate: Candidate, first_rows: int, loss: Loss, rows: PoolRows
) -> tuple[float, float]:
    return rows.subset(slice(first_rows)).trial(candidate, 0, loss)
