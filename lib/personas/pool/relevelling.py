"""Move the pool's answers for test rows to the level that the served model knows.

Those answers were forecasts from before the test rows, so they share one miss of the level. The
served model has seen that level, and would correct for it a second time if its neighbours kept it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from personas.pool.in_time.outlook import Outlook
from personas.pool.pool import Pool
from personas.tasks.examples import Examples
from personas.tasks.task import Task


@dataclass(frozen=True)
class Relevelling:
    measured: Outlook
    served: Outlook
    members: tuple[int, ...]  # the positions of those that follow the level

    @classmethod
    def between(cls, measured: Pool, served: Pool) -> Self:
        return cls(measured.outlook, served.outlook, measured.follows_level)

    def __call__(self, rows: Examples, task: Task) -> Examples:
        if not ((before := self.measured.level) and (after := self.served.level)):
            return rows
        time, predictions = self.served.times(rows.features), rows.predictions.copy()
        step = after.forecast(time) - before.forecast(time)
        for at in self.members:
            predictions[:, at] = after.link.applied(predictions[:, at], step)
        errors = np.where(rows.answered, task.errors(predictions, rows.label), rows.errors)
        return replace(rows, predictions=predictions, errors=errors)
