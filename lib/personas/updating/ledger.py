"""Keep the tables `late_labels` and `late_outcomes`, which have the latest word on each entry.

An entry is a row's label, or an algorithm's outcome on a row. Updates are numbered, and `changed`
is the number of the one that last changed an entry.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import Engine, Table, as_mask, with_columns
from personas.ingest import names
from personas.ingest.schema import plain
from personas.stage import LATE_LABELS, LATE_OUTCOMES
from personas.store.legacy import tables as legacy
from personas.store.run_folder import RunFolder
from personas.updating.stored_cells import CELLS

log = logging.getLogger(__name__)

OUTCOME_KEYS = ("row_id", "content", "algorithm")
OUTCOME_FACTS = ("result", "cost", "propensity", "weight")
LABEL_FACTS = ("label", "class", "weight", "group", *CELLS)


@dataclass(frozen=True)
class Ledger:
    """Cover those entries of a table that have the values in `scope`."""

    engine: Engine
    name: str
    location: str
    scope: dict[str, str | None]
    keys: tuple[str, ...]  # that identify an entry
    facts: tuple[str, ...]  # in which it can change
    columns: tuple[str, ...]  # all but those of the scope

    @property
    def version(self) -> str | None:
        return self.engine.version(self.location)

    @cached_property
    def rows(self) -> Table | None:
        """Return the entries as they were when first asked for, or None if there are none."""
        if not self.engine.is_table(self.location):
            return None
        rows = self.engine.read(self.location, is_pinned=True)
        for name, value in self.scope.items():
            rows = rows.where(name, "==", value)
        if not rows.lowest(1).count():
            log.warning(f"{self.location} is for another label or --id, so it is not used")
            return None
        return legacy.with_todays_columns(self.name, rows).select(*self.columns)

    def with_changes(
        self, given: Table, spell: Callable[[pa.Array], pa.Array] = lambda same: same
    ) -> Table:
        """Return the entries as they would be with the `given` ones, marked by `is_change`.

        Ids that `spell` writes alike are the same.
        """
        last = self.rows.totals(last=("max", "changed"))["last"] if self.rows else 0
        stamps = {
            name: np.int32(last + 1) for name in ("arrived", "changed") if name in self.columns
        }
        given = given.add(lambda _: stamps | {"is_change": True}).select(*self.columns, "is_change")
        if self.rows is None:
            return given
        others = self.keys[1:]

        def identify(batch: pa.Table) -> dict[str, pa.Array]:
            parts = spell(plain(batch["row_id"])), *(batch[key].cast(pa.string()) for key in others)
            return {"same": pc.binary_join_element_wise(*parts, "\x1f")}

        both = self.rows.add(identify).union(given.add(identify)).grouped("same")
        return both.map(partial(_settled, self.facts), given.types(*given.columns))

    def merge(self, changes: Table) -> None:
        scope = {name: pa.scalar(value, pa.string()) for name, value in self.scope.items()}
        rows = changes.select(*self.columns).add(lambda _: scope)
        self.engine.merge(rows, self.location, [*self.keys, *scope])


def of_labels(engine: Engine, run: RunFolder, target: str, id_column: str | None) -> Ledger:
    """Cover the labels of this target whose rows were identified by this column, or by none."""
    scope = {"target": target, "id_column": id_column and names.normalise(id_column)}
    columns = ("row_id", *LABEL_FACTS, "ordinal", "arrived", "changed")
    location = run.table(LATE_LABELS)
    return Ledger(engine, LATE_LABELS, location, scope, ("row_id",), LABEL_FACTS, columns)


def of_outcomes(engine: Engine, run: RunFolder) -> Ledger:
    scope: dict[str, str | None] = {"target": "scores" if run.settings.data.scores else "costs"}
    columns = (*OUTCOME_KEYS, *OUTCOME_FACTS, *CELLS, "changed", "joins")
    location = run.table(LATE_OUTCOMES)
    return Ledger(engine, LATE_OUTCOMES, location, scope, OUTCOME_KEYS, OUTCOME_FACTS, columns)


def target_of(label: str, has_classes: bool) -> str:
    return names.normalise(label) + " classes" * has_classes


def _settled(facts: Sequence[str], batch: pa.Table) -> pa.Table:
    """Put each given entry in the place of the stored one that is the `same`, if they differ."""
    is_given = as_mask(batch["is_change"])
    stored, given = batch.filter(~is_given), batch.filter(is_given)
    before = stored.take(pc.index_in(given["same"], plain(stored["same"])))
    is_new = as_mask(before["same"].is_null())
    differs = np.any([_digest(before[name]) != _digest(given[name]) for name in facts], axis=0)
    lasting = (name for name in ("row_id", "arrived") if name in batch.column_names)
    given = with_columns(
        given, **{name: pc.coalesce(before[name], given[name]) for name in lasting}
    )
    changes = given.filter(is_new | differs)
    stored = stored.filter(~as_mask(pc.is_in(stored["same"], plain(changes["same"]))))
    return pa.concat_tables([with_columns(stored, is_change=False), changes])


def _digest(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Hash each value, since Arrow cannot compare maps."""
    if not pa.types.is_map(kind := column.type):
        return np.asarray(pd.util.hash_pandas_object(column.to_pandas(), index=False))
    lists = plain(column).cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    keys, values = map(_digest, lists.flatten().flatten())
    digests = np.zeros(len(column), np.uint64)
    np.add.at(digests, np.asarray(pc.list_parent_indices(lists)), pd.util.hash_array(keys ^ values))
    return digests
