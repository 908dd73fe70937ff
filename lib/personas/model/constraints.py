"""Define what one request may ask of a trained model, with no retraining."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from personas.errors import SettingsError
from personas.model.predictor import Predictor
from personas.routing.budget import Limits
from personas.tasks.stakes import Payoff, Stakes

_FEWEST_ROWS, _MOST_ROWS = 200, 20_000  # of a batch, to find the rate that meets its budget


@dataclass(frozen=True)
class Constraints:
    budget: float | None = None
    exclude: Sequence[str] = ()
    threshold: float | None = None
    positive: Any = None
    payoff: Payoff | None = None

    def stakes(self, predictor: Predictor) -> Stakes:
        own, classes = predictor.selector.decision.stakes, predictor.inputs.classes
        return own.but(classes, self.positive, self.payoff, self.threshold)

    def columns(self, predictor: Predictor) -> dict[str, str]:
        """Return the columns of the selection, with their types in Spark."""
        return replace(predictor, limits=Limits(stakes=self.stakes(predictor))).columns

    def select(
        self, predictor: Predictor, rows: pd.DataFrame, all_predictions: bool = False
    ) -> pd.DataFrame:
        """Select for a whole batch in memory."""
        features, raw = predictor.inputs.read(rows)
        limits = self.limits(predictor, lambda most: features[:: len(features) // most + 1])
        chosen = replace(predictor, limits=limits).select(features, raw, all_predictions)
        return chosen.set_axis(rows.index)

    def check(self, predictor: Predictor) -> None:
        names, budgeting = predictor.pool.names, predictor.selector.budgeting
        self.stakes(predictor)
        if unknown := [name for name in self.exclude if name not in names]:
            raise SettingsError(f"--exclude names {unknown[0]!r}; the model has {', '.join(names)}")
        if not (left := [at for at, name in enumerate(names) if name not in self.exclude]):
            raise SettingsError("--exclude leaves no algorithm")
        if self.budget is None:
            return
        if not budgeting:
            raise SettingsError("--budget needs a run on --scores, with --costs or select.costs")
        cheapest = left[budgeting.mean_costs[left].argmin()]
        if not self.budget >= budgeting.mean_costs[cheapest]:
            raise SettingsError(
                f"--budget {self.budget:g} is below {budgeting.mean_costs[cheapest]:.6g}, the mean "
                f"cost of the cheapest algorithm, {names[cheapest]}"
            )

    def limits(self, predictor: Predictor, sample: Callable[[int], np.ndarray]) -> Limits:
        """`sample` gives the features of up to so many of the batch's rows."""
        self.check(predictor)
        excluded = tuple(map(predictor.pool.names.index, self.exclude))
        budgeting = predictor.selector.budgeting
        if self.budget is None:
            return Limits(None, excluded, self.stakes(predictor))
        assert budgeting
        assert budgeting.usual
        features = sample(_MOST_ROWS)
        offers = (
            predictor.selector.offers(features)
            if len(features) >= _FEWEST_ROWS
            else budgeting.usual
        )
        return Limits(offers.without(excluded).rate_for(self.budget), excluded)
