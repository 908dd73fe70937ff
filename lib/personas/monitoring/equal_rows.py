"""Tell a new row from a repeat or a correction of an equal one, in a run without `--id`.

Such a row's id is a hash of its cells and its number among equal rows. A file cannot say which of
those it means, so a row takes a known row's number only if its results are the same too. Any other
gets a new number, unless the user says that it is a correction.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.engine import Table, as_mask, with_columns
from personas.features.rows import weight_of
from personas.ingest import ids


def numbered_labels(given: Table, stored: Table | None, trained: Table, corrections: bool) -> Table:
    """Number late labels among the `stored` ones and those `trained` on, in the table `rows`."""

    def outcome(batch: pa.Table) -> dict[str, Any]:
        own = (
            ids.label_text(batch[name]) for name in ("class", "label") if name in batch.column_names
        )
        return {"outcome": pc.coalesce(*own), "weight": weight_of(batch)}

    known = trained.only("row_id", "label", "weight")
    if stored is not None:
        known = known.join(stored.select("row_id"), ["row_id"], "anti")
    known = known.add(outcome).select("row_id", "outcome", "weight")
    if stored is not None:
        known = known.union(stored.add(outcome).select(*known.columns))
    return _numbered(given.add(outcome), known, [], corrections)


def numbered_outcomes(given: Table, stored: Table | None, corrections: bool) -> Table:
    """Number each algorithm's late outcomes among its `stored` ones, where they have no id."""
    if stored is None:
        return given

    def lacks_id(batch: pa.Table) -> np.ndarray:
        own = ids.content_part(ids.content_ids(batch["content"]))
        return as_mask(pc.equal(ids.content_part(batch["row_id"]), own))

    def outcome(batch: pa.Table) -> dict[str, pa.Array]:
        facts = (
            batch[name].cast(pa.string()).fill_null("") for name in ("result", "cost", "propensity")
        )
        return {"outcome": pc.binary_join_element_wise(*facts, " ")}

    own, known = (each.filter(lacks_id).add(outcome) for each in (given, stored))
    known = known.select("row_id", "outcome", "weight", "algorithm")
    numbered = _numbered(own, known, ["algorithm"], corrections).select(*given.columns)
    return given.filter(lambda batch: ~lacks_id(batch)).union(numbered)


def _numbered(given: Table, known: Table, apart: list[str], corrections: bool) -> Table:
    """Give the rows their final `row_id`. Both tables have that, `outcome`, `weight` and `apart`.

    It also adds `ordinal`: the row's number among those given with the same cells, outcome and
    weight. That is null for a row that corrects or withdraws another.
    """

    def marked(is_sent: bool, batch: pa.Table) -> dict[str, Any]:
        return {"cells": ids.content_part(batch["row_id"]), "is_sent": is_sent}

    rows = (
        given.add(partial(marked, True)).union(known.add(partial(marked, False))).grouped("cells")
    )
    types = given.types(*given.columns) | {"ordinal": pa.int32()}
    return rows.map(partial(number_batch, apart, corrections), types).drop("outcome")


def number_batch(apart: list[str], corrections: bool, batch: pa.Table) -> pa.Table:
    """Do that for a batch that has all known and all sent rows with the same `cells`."""
    batch = batch.filter(pc.is_in(batch["cells"], batch["cells"].filter(batch["is_sent"]).unique()))
    rows = batch.select(["cells", "is_sent", "outcome", "weight", *apart]).to_pandas()
    rows = rows.assign(number=ids.number_part(batch["row_id"]), partner=np.nan)
    equal, is_sent, is_withdrawal = ["cells", *apart], rows["is_sent"], rows["weight"] == 0
    ordinal = _pair_off(rows, [*equal, "outcome", "weight"], True)
    is_repeat = rows["partner"].notna()
    # A withdrawal takes a row that has its label. One with no label takes any, as an outcome does.
    may_replace = is_withdrawal | corrections
    has_no_other_label = rows["outcome"].isna() | (corrections or bool(apart))
    for same, may in (["outcome"], may_replace), ([], may_replace & has_no_other_label):
        _pair_off(rows, [*equal, *same], may.where(is_sent, ~is_withdrawal))

    is_new = is_sent & rows["partner"].isna()
    last = rows["number"].mask(is_sent, 0).groupby([rows[key] for key in equal]).transform("max")
    place = rows[is_new].sort_values("number").groupby(equal).cumcount() + 1
    number = rows["partner"].fillna(last + place).fillna(0).astype(int)
    row_id = pa.array(rows["cells"] + "-" + number.astype(str), pa.string())
    ordinal = ordinal.where((is_new | is_repeat) & ~is_withdrawal).sort_index()
    return with_columns(batch, row_id=row_id, ordinal=ordinal).filter(batch["is_sent"])


def _pair_off(rows: pd.DataFrame, same: list[str], may_pair: pd.Series | bool) -> pd.Series:
    """Pair sent rows off with known ones that are the `same`, the newest first.

    Both get the known row's number as their `partner`, and rows that have one keep it. Returns
    each free row's rank on its own side.
    """
    free = rows[rows["partner"].isna() & may_pair].sort_values("number", ascending=False)
    rank = free.groupby([*same, "is_sent"], dropna=False).cumcount() + 1
    free = free.assign(rank=rank, known=free["number"].mask(free["is_sent"]))
    pairs = free.groupby([*same, "rank"], dropna=False)["known"]
    rows["partner"] = rows["partner"].fillna(
        pairs.transform("max").where(pairs.transform("size") == 2)
    )
    return rank
