"""Find every fitted part of a model that can stand for a few rows, and clear it of them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from personas.features.encoding import Encoding
from personas.ingest.levels import FEWEST_SHARING, is_masked
from personas.pool.custom import FittedModel
from personas.pool.fitted import Bag, Classifier, Regressor
from personas.pool.forest import Forest
from personas.pool.generated.crosses import Cross
from personas.pool.named_columns import NamedColumns
from personas.pool.preparation import Preparation
from personas.privacy import columns
from personas.privacy.catboost_trees import pruned_catboost
from personas.privacy.pruning import pruned_forest, pruned_lightgbm


@dataclass(frozen=True)
class Clearing:
    """Clear any part and all that it holds, so that a new kind of model cannot be overlooked."""

    encoding: Encoding
    rows: np.ndarray  # a sample of the part's inputs, for forests that do not know their sizes
    heaviest: float  # a row's weight, as a multiple of the mean
    as_arrays: Callable[[Any], Any]  # turns a pickled built-in member into parts that are known

    def __call__(self, part: Any) -> Any:
        match part:
            case Forest():
                return pruned_forest(part, self.rows)
            case Cross():
                return part.shareable()
            case Regressor() | Classifier():
                inner = replace(self, rows=part.prepare(self.rows))
                return replace(self.of_own(part), estimator=inner(self.as_arrays(part.estimator)))
            case list():
                return list(map(self, part))
            case dict():
                return {key: self(each) for key, each in part.items()}
            case _ if type(part).__module__.startswith("lightgbm"):
                return pruned_lightgbm(part)
            case _ if type(part).__module__.startswith("catboost"):
                return pruned_catboost(part, self.heaviest)
            case _ if is_dataclass(part) and not isinstance(part, type | FittedModel):
                return replace(part, **{f.name: self(getattr(part, f.name)) for f in fields(part)})
        return part

    def of_own(self, member: Any) -> Any:
        """Clear what this package learnt for a member, and leave its estimator as it is."""
        if isinstance(member, Bag):
            return Bag(list(map(self.of_own, member.models)))
        if not isinstance(member, Regressor | Classifier):
            return member
        if isinstance(own := member.preparation, NamedColumns):
            decoder = replace(
                own.decoder, encoding=columns.shareable(own.decoder.encoding, self.rows, {})
            )
            return replace(member, preparation=replace(own, decoder=decoder))
        return replace(member, preparation=self._prepared(own, member.positions))

    def _prepared(self, preparation: Preparation, positions: list[int] | None) -> Preparation:
        """Give the levels that few rows have the mean label of all rows."""
        means = {}
        for at, own in preparation.level_means.items():
            levels = self.encoding.features[positions[at] if positions else at].levels
            is_rare = np.array([False, *map(is_masked, levels), False])
            if at in preparation.level_rows:
                is_rare |= preparation.level_rows[at] < FEWEST_SHARING
            means[at] = np.where(is_rare, 0, own)
        return replace(preparation, level_means=means, level_rows={})
