"""Find the user's models that do not rise or fall with the columns as the run asks."""

from functools import partial

import numpy as np
import pandas as pd

from personas.features.decoding import Decoder
from personas.features.encoding import Encoding
from personas.features.order import SWEPT_LEVELS, SWEPT_ROWS, breaks_order
from personas.features.ranges import MISSING
from personas.pool.pool import Pool


def broken_order(
    pool: Pool, name: str, encoding: Encoding, features: np.ndarray, raw: pd.DataFrame
) -> str | None:
    """Sweep each ordered column over some of these rows. Name the first that the member breaks."""

    def predict(at: int, value: float) -> np.ndarray:
        swept, slot = features[:SWEPT_ROWS].copy(), encoding.features[at].column.slot
        swept[:, at] = value
        cells = raw[:SWEPT_ROWS].assign(**{slot: Decoder(encoding, {}).values(swept, at)})
        return pool.predict_one(name, swept, cells)

    for at, direction in encoding.blocks.directions.items():
        filled = features[features[:, at] != MISSING, at]
        values = (
            np.unique(np.quantile(filled, SWEPT_LEVELS, method="lower")) if len(filled) else [0]
        )
        if breaks_order(partial(predict, at), values, direction):
            return encoding.features[at].column.name
    return None
