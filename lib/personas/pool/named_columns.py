"""Give a user's unfitted estimator its columns by name, in their own units and spelling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from personas.features.decoding import Decoder
from personas.ingest.cells import SECONDS_A_DAY
from personas.ingest.levels import is_masked


@dataclass(frozen=True)
class NamedColumns:
    """Turn the features back into a DataFrame, in place of a `Preparation`.

    A category has pandas' type of that name, in which a rare or unseen level is empty.
    """

    decoder: Decoder
    columns: list[int]  # the positions of their features, in the user's order

    def transform(self, features: np.ndarray) -> pd.DataFrame:
        titles = map(self.decoder.title, self.columns)
        return pd.DataFrame(
            dict(zip(titles, (self._column(features, at) for at in self.columns), strict=True))
        )

    def _column(self, features: np.ndarray, at: int) -> Any:
        feature, values = self.decoder.encoding.features[at], self.decoder.values(features, at)
        if feature.column.kind == "date":
            return pd.to_datetime((values * SECONDS_A_DAY).round(), unit="s", errors="coerce")
        if feature.column.kind != "category":
            return values
        named = [code for code, level in enumerate(feature.levels) if not is_masked(level)]
        levels = [self.decoder.text(at, code) for code in named]
        return pd.Categorical.from_codes(pd.Index(named, float).get_indexer(values), levels)
