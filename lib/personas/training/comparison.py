"""Set two runs side by side. The figures are of each run's latest training, as measured."""

import json
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import Engine, scratch_in
from personas.errors import PersonasError, RunError
from personas.evaluation.served import FROM_ERRORS, FROM_SELECTIONS, ServedRows
from personas.features.inputs import InputRecord
from personas.ingest import ids, sources
from personas.ingest.schema import plain
from personas.methods import method_for
from personas.report.summary import aligned
from personas.segments.cards import number
from personas.store.legacy.tables import upgraded
from personas.store.run_folder import RunFolder
from personas.tasks.significance import doubt
from personas.tasks.task import Task
from personas.training.progress import Progress
from personas.updating import late_labels

_FIGURES = ("accuracy", "auc", "average_precision", "payoff", "coverage")
_DRIVERS = 8  # of each run


@dataclass(frozen=True)
class _Side:
    engine: Engine
    run: RunFolder

    @cached_property
    def inputs(self) -> InputRecord:
        record: InputRecord = self.run.part("columns").get()
        return record

    @cached_property
    def task(self) -> Task:
        return method_for(self.run.settled, self.inputs.classes).task

    def table(self, name: str, columns: tuple[str, ...] | None = None) -> pa.Table:
        return upgraded(name, self.engine.fetch(self.run.table(name), columns))

    def figures(self) -> pd.Series:
        metrics = self.table("metrics").to_pandas().set_index("selector")
        losses = metrics["loss"].filter(["estimate", "single_best", "tuned_boosting", "constant"])
        served = metrics.reindex(["estimate"], columns=_FIGURES).iloc[0]
        return pd.concat([losses.add_prefix(f"{self.task.heading} of "), served]).dropna()

    def drivers(self) -> pd.Series:
        if "importance" not in self.run.written_tables:
            return pd.Series(dtype=float)
        table = self.table("importance").to_pandas().set_index("column")
        return table["importance"].sort_values(ascending=False)

    def test_rows(self) -> pa.Table:
        """Return each test row's selection beside its label."""
        chosen = self.table("selections", ("row_id", *FROM_SELECTIONS))
        known = self.engine.fetch(
            self.run.table("errors"),
            ("row_id", "split", *FROM_ERRORS),
            lambda rows: np.asarray(pc.equal(rows["split"], "test")),
        )
        known = known.take(pc.index_in(chosen["row_id"], plain(known["row_id"])))
        return pa.table(
            {name: each[name] for each in (known, chosen) for name in each.column_names}
        )

    def served(self, table: pa.Table, task: Task) -> pd.DataFrame:
        return ServedRows.of(table, task, has_scores=bool(self.run.settings.data.scores)).rows


def compare(engine: Engine, first: RunFolder, second: RunFolder) -> str:
    for run in (first, second):
        Progress(engine, run).require("evaluate")
    sides = a, b = _Side(engine, first), _Side(engine, second)
    settings = pd.DataFrame([each.settings.leaves() for each in (first, second)], dtype=object).T
    written = settings.apply(lambda own: own.map(lambda v: json.dumps(v, ensure_ascii=False)))
    drivers = pd.concat([a.drivers(), b.drivers()], axis=1, keys=[0, 1])
    is_leading = (drivers.rank(ascending=False, method="first") <= _DRIVERS).any(axis=1)
    parts = [
        *(
            f"{letter}: {run.root}, model {run.stages['index']['model']}\n"
            f"   {run.stages['evaluate']['verdict']}"
            for letter, run in zip("AB", (first, second), strict=True)
        ),
        _table("setting", written[written[0] != written[1]]) or "Their settings are the same.",
        _table("on its own test rows", pd.concat([each.figures() for each in sides], axis=1)),
        _table("importance", drivers[is_leading]),
        _paired(a, b),
    ]
    return "\n\n".join(filter(None, parts))


def _table(title: str, rows: pd.DataFrame) -> str:
    def shown(value: str | float) -> str:
        return value if isinstance(value, str) else "" if pd.isna(value) else number(value, 4)

    lines = [[name, *map(shown, values)] for name, *values in rows.itertuples()]
    return aligned([[title, "A", "B"], *lines]) if lines else ""


def _paired(a: _Side, b: _Side) -> str:
    """Compare what each served on the test rows that they share, by the first run's loss."""
    if type(a.task) is not type(b.task):
        return "They are of different kinds of table, so no rows are compared."
    tables = [a.test_rows(), b.test_rows()]
    try:
        keys = _same_rows(a, b, *(plain(each["row_id"]) for each in tables))
    except PersonasError as error:
        return f"Their rows cannot be matched, so none are compared: {error}."
    tasks = a.task, replace(b.task, loss=a.task.loss)
    ours, theirs = (
        side.served(table, task)
        .assign(written=table["label"].to_pandas(), key=key)
        .dropna(subset="key")
        for side, table, task, key in zip((a, b), tables, tasks, keys, strict=True)
    )
    both = ours.merge(theirs, on="key", suffixes=("", "_b"))
    if both.empty:
        return "They share no test row, so there is none that neither has learnt from."
    if a.task.has_predictions and (both["written"] != both["written_b"]).mean() > 0.5:
        return "Their labels differ on the rows that they share, so none are compared."
    name, sign = a.task.heading, 1
    if not a.task.has_predictions:  # a regret depends on the pool, and a result does not
        name, sign = ("score", -1) if a.run.settings.data.scores else ("cost", 1)
        both = both.assign(loss=both["outcome"], loss_b=both["outcome_b"])
    share = both["weight"] / both["weight"].sum()
    sums, sizes = (
        each.groupby(both["block"]).sum().to_numpy()
        for each in ((both["loss_b"] - both["loss"]) * share, share)
    )
    gap, half_width = sums.sum(), doubt(sums, sizes)
    outcome = "Neither is ahead beyond the noise."
    if abs(gap) > half_width:
        outcome = f"{'B' if sign * gap < 0 else 'A'} is better, beyond the noise."
    judged = f"(95% interval: {gap - half_width:+.3g} to {gap + half_width:+.3g}). {outcome}"
    return (
        f"On the {len(both):,} test rows that neither learnt from, the {name} is "
        f"{number(share @ both['loss'], 4)} for A and {number(share @ both['loss_b'], 4)} for B. "
        f"The paired difference, B less A, is {gap:+.3g} "
        + ("(too few rows for an interval)." if np.isnan(half_width) else judged)
    )


def _same_rows(a: _Side, b: _Side, ours: pa.Array, theirs: pa.Array) -> list[pd.Series]:
    """Return for each run's ids a key, which is the same where the row is."""
    records = [a.inputs, b.inputs]
    if bool(a.inputs.id) != bool(b.inputs.id):
        raise RunError("only one of the runs has an --id")
    as_number = all(each.ids_are_numbers for each in records)
    texts = [ids.id_text(each, as_number).to_pandas() for each in (ours, theirs)]
    if a.inputs.id or a.inputs.identity == b.inputs.identity:
        return texts
    # Each run has hashed other columns, and only the input can tell which hashes go together.
    if not (location := a.run.settings.data.input) or a.run.settings.data.performance:
        raise RunError("they read different columns; give both an --id")
    with scratch_in(a.engine) as scratch:
        source = sources.open_source(location, a.inputs.csv_settings(a.run.settings.csv), scratch)
        known = late_labels.read_labels(source, records, a.run.settings, scratch)
        rows = known.select("row_id", "row").collect().to_pandas().set_index("row_id")["row"]
    return [each.map(rows) for each in texts]
