"""Define what one request may ask of a trained model: a budget, and algorithms to do without."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from personas.errors import SettingsError
from personas.routing.budget import Limits

if TYPE_CHECKING:
    from personas.model.predictor import Predictor

_FEWEST_ROWS, _MOST_ROWS = 200, 20_000  # of a batch, to find the rate that meets its budget


@dataclass(frozen=True)
class Constraints:
    budget: float | None = None
    exclude: tuple[str, ...] = ()

    def check(self, predictor: "Predictor") -> None:
        names, budgeting = predictor.pool.names, predictor.selector.budgeting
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

    def limits(self, predictor: "Predictor", sample: Callable[[int], np.ndarray]) -> Limits:
        """`sample` gives the features of up to so many of the batch's rows."""
        self.check(predictor)
        excluded = tuple(map(predictor.pool.names.index, self.exclude))
        budgeting = predictor.selector.budgeting
        if self.budget is None:
            return Limits(None, excluded)
        assert budgeting
        assert budgeting.usual
        features = sample(_MOST_ROWS)
        offers = (
            predictor.selector.offers(features)
            if len(features) >= _FEWEST_ROWS
            else budgeting.usual
        )
        return Limits(offers.without(excluded).rate_for(self.budget), excluded)
