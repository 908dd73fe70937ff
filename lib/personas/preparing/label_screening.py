"""Find the labels of a parsed table that are codes for a missing one, or look mistyped."""

import logging
from functools import cache

import numpy as np
import pyarrow as pa

from personas import caps
from personas.config import Settings
from personas.engine import ROWS, Table
from personas.features.duplicates import plain_encoding
from personas.features.label_screening import Screen, screen
from personas.ingest import packing
from personas.preparing.survey import Survey
from personas.tasks.losses import aims_at_mean, loss_named

log = logging.getLogger(__name__)


def find_screen(parsed: Table, survey: Survey, settings: Settings) -> Screen:
    """Return the rule that leaves such labels out. One whose type is declared is taken as it is."""
    if not survey.label or survey.has_classes or survey.schema.column(survey.label).declared:
        return Screen()
    slot = survey.slot(survey.label)
    if not len(sample := survey.seen.filter(np.isfinite(survey.seen[slot].to_numpy()))):
        return Screen()
    labelled = parsed.where(slot, ">", -np.inf).where(slot, "<", np.inf)
    rows, *ends = labelled.totals(rows=ROWS, low=("min", slot), high=("max", slot)).values()
    # Nearly every table passes on its sample and its two extremes, with no further pass.
    seen = sample[slot].to_numpy()
    if screen(np.r_[seen, np.setdiff1d(ends, seen)], rows, aims_at_mean=False) == Screen():
        return Screen()

    known, ids = _with_both_ends(labelled, sample, survey, rows)
    labels, loss = known[slot].to_numpy(), loss_named(settings.loss or "absolute")
    features = cache(lambda: plain_encoding(known, survey.candidates).transform(known))
    found = screen(labels, rows, aims_at_mean(loss), features)
    for warning in found.warnings(labels, ids):
        log.warning(f"{warning}. To keep them, --set 'columns.types.{survey.label}=number'")
    return found


def _with_both_ends(
    labelled: Table, sample: pa.Table, survey: Survey, rows: int
) -> tuple[pa.Table, list[object] | None]:
    """Return the rows with the lowest and highest labels, then the sample's others, and any ids."""
    slot, each_end = survey.slot(survey.label), min(caps.EXTREME_LABEL_ROWS, rows // 2)
    own = labelled.only(slot, "content", "row_id", *packing.PACKED)
    low, high = (
        packing.unpack(survey.schema, own.lowest(each_end, order, "content").collect())
        for order in (slot, f"-{slot}")
    )
    labels = sample[slot].to_numpy()
    middle = sample.filter((labels > low[slot][-1].as_py()) & (labels < high[slot][-1].as_py()))
    known = pa.concat_tables(each.select(sample.column_names) for each in (low, high, middle))
    ids = [*low["row_id"].to_pylist(), *high["row_id"].to_pylist()] if survey.id else None
    return known, ids and ids + [None] * len(middle)
