"""Draw the rows on which the pool is fitted and weighed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from personas.errors import InputError
from personas.features.rows import Rows
from personas.pool.labelled import PoolRows
from personas.tasks.splits import HASH_BLOCKS, HELD, fold_of
from personas.training.context import Context

_FEWEST_FOLDS = 3  # few groups or periods may leave the others empty


def drawn_rows(context: Context, splits: Sequence[str], most: int) -> tuple[PoolRows, pd.DataFrame]:
    """Return rows of these splits in random order, and the columns that users' models read."""
    wanted = context.table("rows", *splits).only("row_id", "unit", "block", *Rows.COLUMNS)
    table, settings = context.sample(splits[0], wanted, most), context.settings
    rows, block = Rows.of(table), table["block"].to_numpy()
    drawn = PoolRows(
        rows.features,
        rows.label,
        fold_of(table["unit"].to_numpy(), block, settings.pool.folds),
        context.inputs.encoding.blocks,
        settings.seed,
        weight=rows.weight if settings.data.weight else None,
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
    held, _ = drawn_rows(context, HELD, int(np.ceil(share * context.rows_in(*HELD))))
    return learnt_from.joined(held)
