"""Draw the rows on which the pool is fitted and weighed."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from personas import caps
from personas.engine import matching
from personas.errors import InputError
from personas.features.blocks import Blocks
from personas.features.categories import find_categories
from personas.features.rows import Rows
from personas.ingest.packing import bytes_column
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.pool.large import screening, stream
from personas.pool.large.stream import RowStream
from personas.tasks.splits import HASH_BLOCKS, HELD, fold_of
from personas.training.context import Context
from personas.training.streams import write_rows

log = logging.getLogger(__name__)

_FEWEST_FOLDS = 3  # few groups or periods may leave the others empty


def drawn_rows(context: Context, splits: Sequence[str], most: int) -> tuple[PoolRows, pd.DataFrame]:
    """Return rows of these splits in random order, and the columns that users' models read."""
    wanted = context.table("rows", *splits).only("row_id", "unit", "block", *Rows.COLUMNS)
    table, settings = context.sample(splits[0], wanted, most), context.settings
    rows, block = Rows.of(table), table["block"].to_numpy()
    drawn = PoolRows(
        rows.features,
        rows.label,
        fold_of(table["unit"].to_numpy(), block, context.folds),
        context.inputs.encoding.blocks,
        settings.seed,
        weight=rows.weight if settings.data.is_weighted else None,
        period=block if block.min() >= HASH_BLOCKS else None,
    )
    return drawn, rows.raw


def pool_rows(context: Context) -> tuple[PoolRows, pd.DataFrame]:
    """Return the rows that the pool learns from: its own split, or else train rows."""
    settings, blocks = context.settings, context.inputs.encoding.blocks
    if not settings.fits_regressors:
        nothing = np.empty((0, blocks.width), np.float32)
        return PoolRows(
            nothing, np.empty(0), np.empty(0, int), blocks, settings.seed
        ), pd.DataFrame()
    own = "train" if settings.pool.cross_fit else "pool"
    most = min(settings.split.pool_rows, settings.pool.max_rows or settings.split.pool_rows)
    drawn, raw = drawn_rows(context, [own], most)
    if len(np.unique(drawn.fold)) < (needed := min(context.folds, _FEWEST_FOLDS)):
        raise InputError(
            f"the pool has too few groups, periods or distinct rows for {needed} folds; "
            "raise split.pool_share or lower pool.folds"
        )
    return drawn, raw


def every_row(context: Context, learnt_from: PoolRows) -> PoolRows:
    """Add the validation and test rows, in the share in which the train rows were drawn."""
    share = len(learnt_from) / context.rows_in("train")
    held, _ = drawn_rows(context, HELD, int(np.ceil(share * context.rows_in(*HELD))))
    return learnt_from.joined(held)


def row_stream(context: Context, sample: PoolRows, outlook: Outlook) -> RowStream:
    """Store a large table's rows as shards, from which each fit reads those that it may see."""
    settings, blocks, width = context.settings, sample.blocks, sample.blocks.width
    sample, outlook = outlook.taught(sample), replace(outlook, latest=np.inf)  # no row is clamped
    centre = 0.0 if settings.has_classes else float(np.median(sample.label))

    def pack(batch: pa.Table) -> pa.Array:
        given = Rows.of(batch)
        fold = fold_of(batch["unit"].to_numpy(), batch["block"].to_numpy(), stream.FOLDS)
        fold = np.where(matching(batch["split"], "==", "train"), fold, stream.HELD)
        rows = outlook.taught(PoolRows(given.features, given.label, fold, blocks, 0, given.weight))
        return bytes_column(stream.packed(rows.features, rows.label - centre, rows.weight, fold))

    table = context.table_to_map("rows").drop("content", "segments", "raw")
    count, train = context.rows_in("train", *HELD), context.rows_in("train")
    most = count * (settings.pool.max_rows or train) // train
    shards, fold_rows = write_rows(table, count, most, pack, width + 3, context.scratch)
    rows = RowStream(
        partial(shards.shards, passes=1),
        fold_rows.to_dict(),
        categories=(),
        share_rows=min(caps.LEVEL_ROWS, caps.LEVEL_CELLS // width),
        mean_weight=None if sample.weight is None else float(sample.weight.mean()),
        label_centre=centre,
    )
    return _screened(context, rows, blocks)


def _screened(context: Context, rows: RowStream, blocks: Blocks) -> RowStream:
    """Settle on train rows which columns, generated features and categories the members get."""
    settings, classes = context.settings, len(context.inputs.classes)
    train = rows.without(stream.HELD)
    first, tried = next(train.shares()), slice(caps.SCREENING_ROWS)
    if columns := screening.useful_columns(first.only(tried), blocks, classes):
        log.info(f"{len(columns)} of the {blocks.width} features do as well as all, and are kept")
        first, blocks = first._replace(inputs=first.inputs[:, columns]), blocks.only(columns)
    sample = first.only(tried)
    if generated := screening.useful_generated_features(sample, blocks, classes):
        log.info(f"gradient_boosting also gets {len(generated)} generated features, which pay here")
    categories = find_categories(first.inputs, first.target, blocks, settings.has_classes)
    if misleading := screening.misleading_categories(sample, categories, train.rows, classes):
        log.info("gradient_boosting does better without splits on the thin categories")
    return replace(
        rows,
        columns=columns,
        generated=generated,
        categories=categories,
        misleading=misleading,
        share_rows=settings.pool.share_rows
        or min(caps.SHARE_ROWS, caps.SHARE_CELLS // (blocks.width + len(generated or ()))),
    )
