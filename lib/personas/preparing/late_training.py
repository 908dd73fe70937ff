"""Add the late labels to a training table. Where both have a row, the late one counts."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.engine import Engine, Scratch, Table, by_name, with_columns, xxhash64
from personas.ingest import ids, packing
from personas.ingest.schema import Schema
from personas.preparing.survey import Survey
from personas.store.run_folder import RunFolder
from personas.updating import ledger, stored_cells

log = logging.getLogger(__name__)


def late_labels(engine: Engine, survey: Survey, run: RunFolder) -> Table | None:
    if not survey.label:
        return None
    target = ledger.target_of(survey.label, survey.has_classes)
    return ledger.of_labels(engine, run, target, survey.id).rows


def without_constants(survey: Survey, late: Table) -> Survey:
    """Leave out the constant columns that the late rows lack.

    Empty in the late rows, a constant column would vary, and only tell which rows those are.
    """
    stored = _stored_columns(late, survey).names
    lacked = (
        each for each in survey.candidates if each.name not in stored and each.element is None
    )
    constant = [each.name for each in lacked if len(survey.seen[each.slot].unique()) == 1]
    return replace(survey, left_out=survey.left_out | dict.fromkeys(constant, "constant"))


def merged(parsed: Table, late: Table, survey: Survey, scratch: Scratch) -> Table:
    """Merge the late labels into the training source.

    `parsed` is the training source, and `late` has rows of the table of late labels.
    """
    schema, stored = survey.schema, _stored_columns(late, survey)
    label, weight = survey.slot(survey.label), survey.weight and survey.slot(survey.weight)
    as_number, columns = ids.are_numbers(parsed), parsed.columns

    def with_hashes(batch: pa.Table) -> dict[str, Any]:
        """Hash the cells that the late rows have, and as `cells`, those with label and weight."""
        own = stored.content_hash(packing.unpack(schema, batch.select(packing.PACKED)))
        weights = np.asarray(batch[weight]) if weight else np.ones(len(batch))
        weights = np.where(np.asarray(batch["is_withdrawn"], bool), 0.0, weights)
        same = ids.id_text(batch["same"], as_number) if "same" in batch.column_names else own
        cells = xxhash64(own, batch[label], weights)
        return {"same": same, "cells": cells, **ids.label_order(batch[label], weights)}

    theirs = scratch.stash(_parsed(late, survey))
    if survey.id:
        parsed, theirs = (each.with_text("same", "row_id") for each in (parsed, theirs))
        typed = theirs.cast(parsed.types("row_id"))
        if typed.where("row_id", "==", None).where("is_withdrawn", "==", False).count():
            parsed = parsed.with_text("row_id", "row_id")
        else:
            theirs = typed
    ours = parsed.add(lambda _: {"is_withdrawn": False, "is_added": False})
    rows = ours.add(with_hashes).union(theirs.add(with_hashes)).grouped("same")
    added = {} if survey.id else {"number": pa.int64(), "is_late": pa.bool_()}
    types = rows.types(*columns, "is_added") | added
    rows = scratch.stash(rows.map(partial(_settled, has_id=bool(survey.id)), types))
    log.info(
        f"{rows.where('is_added', '==', True).count():,} late labels add to the input or correct it"
    )
    return rows.drop("is_added")


def _stored_columns(late: Table, survey: Survey) -> Schema:
    """Return the columns that the newest late row has."""
    newest = late.lowest(1, "-changed", "row_id").collect()
    return Schema(
        columns=tuple(c for c in survey.schema.columns if stored_cells.has(newest, [c])[0])
    )


def _parsed(late: Table, survey: Survey) -> Table:
    """Parse the late rows as the source was parsed."""
    roles = {survey.label: "class" if survey.has_classes else "label", survey.weight: "weight"}
    schema, parser = survey.schema, survey.parser

    def parse(batch: pa.Table) -> dict[str, Any]:
        given = {name: batch[role] for name, role in roles.items() if name}
        flags = {"is_withdrawn": batch["weight"].to_numpy() == 0, "is_added": True}
        passed = by_name(batch.select(["row_id", "group", "ordinal"]))
        return passed | flags | parser(stored_cells.parsed(batch, schema, given))

    return late.map(parse)


def _settled(batch: pa.Table, has_id: bool) -> pa.Table:
    """Return the rows that hold, from a batch with every row that could be the `same` as one."""
    known = ["same", "cells", "is_added", "is_withdrawn", "content", "ordinal", *ids.LABEL_ORDER]
    rows, identity = batch.select(known).to_pandas(), ["same"]
    if not has_id:
        rows.loc[rows["is_added"], "number"] = ids.number_part(batch["row_id"].drop_null())
        rows, identity = _numbered(rows), ["same", "number", "is_late"]
        batch = with_columns(batch, number=rows["number"].astype(int), is_late=rows["is_late"])
    is_added = rows["is_added"].to_numpy()

    def is_among(others: np.ndarray, keys: list[str]) -> np.ndarray:
        index = pd.MultiIndex.from_frame(rows[keys])
        return np.asarray(index.isin(index[others]))

    # A row that the source has in full keeps the cells that no model had read.
    is_news = is_added & ~is_among(~is_added, [*identity, "cells"])
    stays = ~is_added & ~is_among(is_news, identity)
    return batch.filter(stays | (is_news & ~rows["is_withdrawn"].to_numpy()))


def _numbered(rows: pd.DataFrame) -> pd.DataFrame:
    """Give the source's rows the `number` and `is_late` by which late rows without ids mean them.

    A late row that was new is in the source if that has enough rows with its cells and its label.
    A correction stands for the row with its number, among the source's other equal rows. Each row
    keeps its number, so that later updates still mean the same row by it.
    """
    ours, theirs = rows[~rows["is_added"]].sort_values("content"), rows[rows["is_added"]]
    ours = ours.assign(ordinal=ours.groupby("cells").cumcount() + 1.0)
    added = theirs.astype({"ordinal": float}).groupby(["cells", "ordinal"])["number"].min()
    taken = ours.join(added.rename("taken"), ["cells", "ordinal"])["taken"]
    ours = ours.assign(is_late=taken.notna()).sort_values(list(ids.LABEL_ORDER))
    ours["number"] = taken.fillna(ours.groupby(["same", "is_late"]).cumcount() + 1)
    return pd.concat([ours, theirs.assign(is_late=theirs["ordinal"].notna())]).sort_index()
