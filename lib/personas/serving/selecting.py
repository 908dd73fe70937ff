"""Select for the rows of a table, in one pass: parse, encode and answer each batch in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from personas import caps
from personas.config import Settings
from personas.engine import Scratch, Table, by_name, xxhash64
from personas.errors import SettingsError
from personas.features import reading
from personas.features.inputs import InputRecord
from personas.features.rows import inputs_of
from personas.filesystem.files import StoredFile
from personas.ingest import ids, names
from personas.ingest.source import Source
from personas.model.constraints import Constraints, Sample
from personas.model.predictor import Predictor
from personas.routing.limits import RANDOM_DRAW, Limits
from personas.store import model_files
from personas.tasks.task import TASKS

_OWN_COLUMNS = {
    *("row_id", "expected_cost", "predictions", "model", "batch"),
    *(name for task in TASKS.values() for name in task().columns(blends=True)),
}


@dataclass(frozen=True)
class Selecting:
    """Hold a model, and what one request asks of it."""

    model: StoredFile
    constraints: Constraints = Constraints()  # noqa: RUF009, it is frozen
    all_predictions: bool = False
    as_measured: bool = False

    @property
    def predictor(self) -> Predictor:
        return model_files.load(self.model)

    @property
    def inputs(self) -> InputRecord:
        return self.constraints.inputs(self.predictor)

    @property
    def types(self) -> dict[str, pa.DataType]:
        """Return the columns of an answer."""
        predictor, task = self.predictor, self.predictor.selector.space.task
        if self.all_predictions and not task.has_predictions:
            raise SettingsError(
                "a performance table has no predictions; the output has the ranking"
            )
        if self.constraints.balance is not None:
            raise SettingsError("a balance is for calls of predict, which come one after another")
        every = {"predictions": pa.struct(dict.fromkeys(predictor.pool.names, task.answer_type))}
        own = self.constraints.columns(predictor)
        return own | (every if self.all_predictions else {}) | {"model": pa.string()}

    def answered(self, encoded: Table) -> Table:
        """Add the answers to rows that have `features`, any `raw`, and any draw for exploring."""
        types = self.types
        limits = self.constraints.limits(self.predictor, partial(_sample, encoded))
        return encoded.add(partial(self.answer, limits), types)

    def answer(self, limits: Limits, batch: pa.Table) -> dict[str, Any]:
        predictor = replace(self.predictor, limits=limits)
        predictor = predictor.as_measured() if self.as_measured else predictor
        chosen = predictor.select(*_inputs(batch), self.all_predictions)
        found = by_name(chosen) | {"model": model_files.version_of(self.model)}
        if self.all_predictions:
            pool, kind = predictor.pool.names, predictor.selector.space.task.answer_type
            each = [pa.array(chosen[f"predictions.{name}"], kind) for name in pool]
            found["predictions"] = pa.StructArray.from_arrays(each, pool)
        return found

    def output(self, answered: Table, kept: dict[str, str] | None = None) -> Table:
        """Return the columns of a selection. The `kept` ones get the user's names, after the id."""
        key, passed = self.predictor.inputs.id, list((kept or {}).items())
        passed[:0] = [("row_id", key)] if key and key.lower() != "row_id" else []
        named, taken = {}, _OWN_COLUMNS | set(self.types)
        for column, name in passed:
            while name.lower() in taken:  # Delta tells no case apart
                name = f"input_{name}"
            named[name] = column
            taken.add(name.lower())
        return answered.select("row_id", **named, **{name: name for name in self.types})


@dataclass(frozen=True)
class NewRows:
    """Hold a source, encoded as a model's training input was."""

    source: Source
    record: InputRecord
    rows: Table  # `features`, `content`, `unreadable`, any `raw`, and the `kept` columns
    kept: dict[str, str]  # each with the user's name for it

    @classmethod
    def of(
        cls, source: Source, record: InputRecord, keep: Sequence[str], settings: Settings
    ) -> Self:
        key = record.id and names.require(record.id, source.names, "the run's --id")
        asked = dict.fromkeys(names.require(name, source.names, "--keep") for name in keep)
        kept = {f"kept{at}": name for at, name in enumerate(asked) if name != key}
        passed = kept | ({"row_id": key} if key else {})
        wanted, own_names = record.identifying(settings.data.label), source.names
        source, schema = reading.as_remembered(source, record, wanted, settings.columns)
        passed = {column: source.names[own_names.index(name)] for column, name in passed.items()}
        read = [each.name for each in record.encoding.columns] if record.answers else None

        def encode(parsed: reading.Parsed) -> dict[str, Any]:
            found = {"features": parsed.features(record.encoding), "content": parsed.content()}
            return (
                found | parsed.raw(record.raw) | ({"equal": parsed.content(read)} if read else {})
            )

        source = replace(source, rows=source.rows.in_enough_tasks())
        return cls(source, record, reading.parse(source, schema, encode, passed), kept)

    def checked(self, rows: Table, scratch: Scratch | None) -> Table:
        """Compute these rows, which stem from `rows`, and check their cells and their ids."""
        rows = scratch.stash(rows) if scratch else rows
        own = rows if scratch else self.rows  # with nowhere to stash, spare the checks the answers
        reading.report_losses(self.source, own, {column.name for column in self.record.needed})
        if self.record.id:
            ids.check_unique(own, names.require(self.record.id, self.source.names, "--id"))
        return rows.drop("unreadable")

    def with_ids(self, rows: Table) -> Table:
        """Give rows without an id their `row_id`. The kept columns put equal ones in order."""
        if self.record.id:
            return rows
        for column in self.kept:
            rows = rows.with_text(f"{column}_text", column)
        return ids.with_content_ids(rows, [f"{column}_text" for column in self.kept])


def select(new: NewRows, selecting: Selecting, scratch: Scratch | None) -> tuple[Table, Table]:
    """Return the selections, and the same answers beside each row's `content` and inputs.

    Without a `scratch` folder the result stays lazy, and may outlive the call.
    """
    selecting.constraints.check(selecting.predictor)
    if not selecting.constraints.need_the_batch:
        answered = new.checked(selecting.answered(new.rows), scratch)
        return selecting.output(new.with_ids(answered.drop("features", "raw")), new.kept), answered

    # A budget's rate and the draws for exploring depend on all rows, so those are encoded first.
    encoded = new.with_ids(new.checked(new.rows, scratch))
    if selecting.constraints.explore is not None:  # as `Constraints.select` draws them
        encoded = encoded.numbered("number", ["equal"], ["row_id"]).add(
            lambda batch: {RANDOM_DRAW: xxhash64(ids.content_ids(batch["equal"], batch["number"]))}
        )
    answered = selecting.answered(encoded)
    answered = scratch.stash(answered) if scratch else answered
    return selecting.output(answered, new.kept), answered


def _inputs(batch: pa.Table) -> tuple[np.ndarray, pd.DataFrame]:
    features, raw = inputs_of(batch)
    is_drawn = RANDOM_DRAW in batch.column_names
    return features, raw.assign(**{RANDOM_DRAW: batch[RANDOM_DRAW].to_numpy()}) if is_drawn else raw


def _sample(encoded: Table) -> Sample:
    some = ids.sample(encoded.only("row_id", "features", "raw", RANDOM_DRAW), caps.BUDGET_ROWS)
    return *_inputs(some), len(some) if len(some) < caps.BUDGET_ROWS else encoded.count()
