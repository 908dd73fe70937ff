"""Draw the rows on which the pool is fitted and weighed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from personas.errors import InputError
from personas.pool.labelled import PoolRows
from personas.spark.frames import label_number, matrix, raw_column, raw_frame, weight_column
from personas.spark.ingest.splits import HASH_BLOCKS, fold_of
from personas.spark.training.context import Context

HELD = ("validation", "test")

_FEWEST_FOLDS = 3  # few groups or periods may leave the others empty


def drawn_rows(context: Context, splits: Sequence[str], most: int) -> tuple[PoolRows, pd.DataFrame]:
    """Return rows of these splits in random order, and the columns that users' models read."""
    rows, settings = context.table("rows").where(F.col("split").isin(*splits)), context.settings
    columns = {
        "label": label_number(rows),
        "weight": weight_column(rows),
        "fold": fold_of(settings.pool.folds),
        "raw": raw_column(rows),
    }
    chosen = rows.select(
        "row_id", "features", "block", *(c.alias(name) for name, c in columns.items())
    )
    table = context.sample(splits[0], chosen, most)
    label, weight, fold, block = (
        table[name].to_numpy() for name in ("label", "weight", "fold", "block")
    )
    weight = weight if settings.data.weight else None
    period = block if block.min() >= HASH_BLOCKS else None
    blocks = context.inputs.encoding.blocks
    drawn = PoolRows(matrix(table["features"]), label, fold, blocks, settings.seed, weight, period)
    return drawn, raw_frame(table)


def pool_rows(context: Context) -> tuple[PoolRows, pd.DataFrame]:
    """Return the rows that the pool learns from: its own split, or else train rows."""
    settings, blocks = context.settings, context.inputs.encoding.blocks
    if not settings.fits_regressors:
        nothing = np.empty((0, blocks.width), np.float32)
        return PoolRows(
            nothing, np.empty(0), np.empty(0, int), blocks, settings.seed
        ), pd.DataFrame()
    own = "train" if settings.pool.cross_fit else "pool"
    drawn, raw = drawn_rows(context, [own], settings.split.pool_rows)
    if len(np.unique(drawn.fold)) < (needed := min(settings.pool.folds, _FEWEST_FOLDS)):
        raise InputError(
            f"the pool has too few groups, periods or distinct rows for {needed} folds; "
            "raise split.pool_share or lower pool.folds"
        )
    return drawn, raw


def every_row(context: Context, learnt_from: PoolRows) -> PoolRows:
    """Add the validation and test rows, in the share in which the train rows were drawn."""
    share = len(learnt_from) / context.rows_in("train")
    held, _ = drawn_rows(context, HELD, int(np.ceil(share * sum(map(context.rows_in, HELD)))))
    return learnt_from.joined(held)
