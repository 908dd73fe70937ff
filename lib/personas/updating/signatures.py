"""Recognise the rows that a model was trained from, when they come again as late labels."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from personas import caps
from personas.engine import Scratch, Table, matching, xxhash64
from personas.features.inputs import InputRecord
from personas.features.rows import weight_of
from personas.filesystem.files import StoredFile
from personas.ingest import ids
from personas.store import model_files
from personas.store.legacy import tables as legacy
from personas.store.run_folder import RunFolder
from personas.tasks.splits import FITTED

_TYPES = {"key": pa.int64(), "signature": pa.int64(), "is_fitted": pa.bool_()}


@dataclass(frozen=True)
class Signatures:
    """Recognise the rows that a model has already learnt from.

    A signature is a hash of a row's id, cells, label and weight.
    """

    known: Table  # `signature`, and whether the model `is_fitted` on that row
    record: InputRecord
    has_content: bool = True  # the hash of each row's cells

    @classmethod
    def of_rows(cls, rows: Table, record: InputRecord, is_complete: bool = False) -> Self:
        """Compute the signatures of the run's table `rows`.

        A complete model has taken in the held ones too.
        """
        has_content = "content" in rows.columns

        def sign(batch: pa.Table) -> dict[str, Any]:
            return {
                "key": ids.row_keys(batch["row_id"], record.ids_are_numbers),
                "signature": _signature(record, has_content, batch),
                "is_fitted": matching(batch["split"], "in", FITTED) | is_complete,
            }

        own = rows.drop("features", "raw") if has_content else rows
        return cls(own.with_text("row_id", "row_id").map(sign, _TYPES), record, has_content)

    @classmethod
    def of_model(cls, run: RunFolder, model: StoredFile, scratch: Scratch) -> Self:
        record = model_files.inputs(model)
        if not (stored := model_files.seen(model).signatures):
            return cls.of_rows(scratch.engine.read(run.table("rows")), record)
        is_fitted = np.repeat(
            [name == "fitted" for name in stored], list(map(len, stored.values()))
        )
        both = pa.table({"signature": np.concatenate([*stored.values()]), "is_fitted": is_fitted})
        return cls(scratch.table_of(both).select(signature="c0", is_fitted="c1"), record)

    def marked(self, rows: Table) -> Table:
        """Add `is_fitted`, which is null unless the training table had just this row."""
        sign = partial(_signature, self.record, self.has_content)
        signed = rows.add(lambda batch: {"signature": sign(batch)}, {"signature": pa.int64()})
        known = self.known.aggregate(["signature"], is_fitted=("max", "is_fitted"))
        return signed.join(known, ["signature"], "left")


def seen_in(rows: Table, record: InputRecord, count: int, is_complete: bool) -> model_files.Seen:
    """Return the hashes that a model keeps of the run's table of rows, which has so many."""
    signatures, has_every_key = Signatures.of_rows(rows, record), count <= caps.HASHED_ROWS
    known = signatures.known
    if not has_every_key:
        known = known.where("key", "<", int(2**63 * (2 * caps.HASHED_ROWS / count - 1)))
    key, signature, is_fitted = (each.to_numpy() for each in known.collect().columns)
    stored, taken_in = None, is_fitted | is_complete
    if has_every_key and signatures.has_content:
        stored = {"fitted": np.sort(signature[taken_in]), "held": np.sort(signature[~taken_in])}
    held_keys = np.sort(key[~is_fitted]) if is_complete else None
    return model_files.Seen(np.sort(key[is_fitted]), has_every_key, stored, held_keys)


def _signature(record: InputRecord, has_content: bool, batch: pa.Table) -> np.ndarray:
    row_id = ids.id_text(batch["row_id"], record.ids_are_numbers)
    identity = (
        [row_id, batch["content"]] if has_content else legacy.identity_of(batch, row_id, record)
    )
    return xxhash64(*identity, batch["label"], weight_of(batch))
