"""Collect a performance table's results as they were given, and learn to fill their gaps."""

from dataclasses import dataclass

import numpy as np

from personas import caps
from personas.features.rows import Rows, raw_of
from personas.ingest import ids
from personas.tasks.not_run import NotRun
from personas.training.context import Context


@dataclass(frozen=True)
class Given(Rows):
    """Hold what a performance table gave for its rows.

    Results and costs are by row and algorithm, with NaN for none.
    """

    results: np.ndarray
    costs: np.ndarray
    chances: np.ndarray | None
    block: np.ndarray


def given(context: Context, split: str, most: int) -> Given:
    inputs = context.inputs
    wanted = context.table("rows", split).only("row_id", "block", *Rows.COLUMNS)
    names = [*inputs.answers, *inputs.prices, *filter(None, [inputs.propensity])]
    table = ids.sample(wanted, most, len(inputs.encoding.features) + len(names))
    values = raw_of(table)[[inputs.table.column(name).slot for name in names]].to_numpy(float)
    values = np.ascontiguousarray(np.where(np.isfinite(values), values, np.nan))
    results, costs, chances = np.hsplit(
        values, np.cumsum([len(inputs.answers), len(inputs.prices)])
    )
    chance, block = chances[:, 0] if inputs.propensity else None, table["block"].to_numpy()
    return Given.of(table, results=results, costs=costs, chances=chance, block=block)


def learnt(context: Context) -> NotRun | None:
    data = context.settings.data
    if not (data.performance and data.absent == "not_run"):
        return None
    rows = given(context, "train", caps.LOG_ROWS)
    return NotRun.of(rows.features, rows.results, rows.chances)


def stored(context: Context) -> NotRun | None:
    """Return what `score` learnt, or if the run does not hold that, learn it again."""
    return context.run.part("gaps").get() if context.run.has_part("gaps") else learnt(context)
