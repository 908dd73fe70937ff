"""Score every selector on the test rows, in one pass. Only sums by block reach the driver."""

import re
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from personas.evaluation import ranking, verdict
from personas.evaluation.off_policy import AT_ITS_COST, LOGGED
from personas.evaluation.tallies import FIGURES, tallies
from personas.ingest.packing import matrix
from personas.model.selector import Selector
from personas.tasks.answers import Answer, Pick, Prediction
from personas.tasks.totals import Totals
from personas.training.context import Context

_OWN_SELECTORS = {
    *("personas", "blend", "estimate", "by_persona", "schedule", "single_best", "constant"),
    *("oracle", LOGGED, AT_ITS_COST, *verdict.BASELINES),
}
_KEYS = {"order": pa.int64(), "selector": pa.string(), "block": pa.int64()}
_RANKED = {"score": pa.float64(), "is_positive": pa.bool_()}


@dataclass(frozen=True)
class Measurements:
    sums: pd.DataFrame  # the `tallies`, by selector and block
    ranking: pd.DataFrame  # by selector, how well it ranks the positive class

    @property
    def charged(self) -> Totals:
        """Return the losses with any price, of the selectors that could be served."""
        return Totals.of(self.sums.assign(loss=self.sums["charged"]).dropna(subset="loss"))

    def keep(self, context: Context) -> None:
        context.write_part("measurements", [pa.table(each) for each in (self.sums, self.ranking)])

    @classmethod
    def of(cls, context: Context, selector: Selector) -> "Measurements":
        """Return what `index` kept, or if the run does not hold that, measure again."""
        if not context.run.has_part("measurements"):
            return measure(context, selector)
        return cls(*(each.to_pandas() for each in context.run.part("measurements").get()))


def measure(context: Context, selector: Selector) -> Measurements:
    baselines, names, task = context.table("rivals"), context.algorithms, context.method.task
    rules, shared = context.method.neighbour_rules(selector.space), context.scratch.share(selector)
    given, singles = baselines.drop("row_id").columns, list(map(selector_name, names))
    figures = [*FIGURES, *(f"picks{position}" for position in range(len(names)))]

    def tally(batch: pa.Table) -> pd.DataFrame:
        answers = {name: _answer(batch[name], names) for name in given}
        return pd.concat(tallies(shared.get(), task.examples_in(batch), answers, rules, singles))

    rows = context.table("errors", "test").join(baselines, ["row_id"], "inner").spread("row_id")
    parts = rows.map(tally, _KEYS | _RANKED | dict.fromkeys(figures, pa.float64()))
    ranked = pd.DataFrame(columns=ranking.FIGURES, dtype=float)
    if selector.decision.rule.positive is not None:
        ranked = ranking.ranked(parts := context.scratch.stash(parts), ["selector"])
    sums = parts.sums_by(list(_KEYS), figures).drop(columns="order").reset_index(drop=True)
    return Measurements(sums, ranked)


def selector_name(algorithm: str) -> str:
    """Return an algorithm's row in the metrics. A user's may well be called `blend`."""
    is_taken = algorithm in _OWN_SELECTORS or re.fullmatch(r"[a-z_]+_k\d+", algorithm)
    return f"{algorithm} (algorithm)" if is_taken else algorithm


def _answer(column: pa.ChunkedArray, names: list[str]) -> Answer:
    """Read a baseline's answers from its column.

    A baseline's column names algorithms where it picks, and else holds its predictions.
    """
    if pa.types.is_string(column.type):
        return Pick(pd.Index(names).get_indexer(column.to_pandas()))
    return Prediction(matrix(column) if pa.types.is_list(column.type) else column.to_numpy())
