"""Define what one request may ask of a trained model, with no retraining."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.errors import SettingsError
from personas.features.inputs import InputRecord
from personas.ingest import ids
from personas.ingest.schema import Schema
from personas.model.predictor import Predictor
from personas.routing.exploration import Exploration
from personas.routing.limits import RANDOM_DRAW, Batch, Limits
from personas.tasks.decision_rule import DecisionRule, Payoff

Sample = tuple[np.ndarray, pd.DataFrame, int]  # features, raw columns, and the rows of the batch


@dataclass(frozen=True)
class Constraints:
    budget: float | None = None
    exclude: Sequence[str] = ()
    threshold: float | None = None
    positive: Any = None
    payoff: Payoff | None = None
    explore: float | None = None
    balance: float | None = None  # what earlier calls have left of their budget
    reasons: int | None = None
    quantiles: Sequence[float | str] = ()

    def decision_rule(self, predictor: Predictor) -> DecisionRule:
        own, classes = predictor.selector.decision.rule, predictor.inputs.classes
        return own.but(classes, self.positive, self.payoff, self.threshold)

    def inputs(self, predictor: Predictor) -> InputRecord:
        """Return how rows are read for this request. Reasons quote their cells."""
        return predictor.inputs.with_cells() if self.reasons else predictor.inputs

    @property
    def levels(self) -> tuple[float, ...]:
        """Return the levels of the quantiles, each once, in the order asked."""
        given = np.atleast_1d(np.array(() if self.quantiles is None else self.quantiles, object))
        levels = pd.to_numeric(given, "coerce").astype(float)
        if not (is_level := (levels > 0) & (levels < 1)).all():
            raise SettingsError(
                f"--quantiles has {given[~is_level][0]!r}: give levels between 0 and 1"
            )
        return tuple(dict.fromkeys(levels.tolist()))

    def columns(self, predictor: Predictor) -> dict[str, pa.DataType]:
        """Return the columns of the selection, with their types."""
        return replace(predictor, limits=self._for_any_batch(predictor)).columns

    def select(
        self,
        predictor: Predictor,
        rows: pd.DataFrame,
        all_predictions: bool = False,
        is_part: bool = False,
    ) -> pd.DataFrame:
        """Select for a batch in memory, which may be a part of one that cannot be seen whole."""
        features, raw = self.encoded(predictor, rows)
        if is_part:
            limits = self.limits_as_in_validation(predictor)
        else:
            limits = self.limits(predictor, lambda: (features, raw, len(rows)))
        chosen = replace(predictor, limits=limits).select(features, raw, all_predictions)
        if self.balance is not None:
            chosen["balance"] = self.balance + (self.budget - chosen["expected_cost"]).cumsum()
        return chosen.set_axis(rows.index)

    def encoded(
        self,
        predictor: Predictor,
        rows: pd.DataFrame,
        schema: Schema | None = None,
        repeats: np.ndarray | None = None,
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the rows' features, and their raw columns with any draw for exploring.

        Rows of a larger batch bring its `schema`, and each one's number among its equals there.
        """
        features, raw = (inputs := self.inputs(predictor)).read(rows, schema)
        if self.explore is not None:
            read = [column.name for column in inputs.encoding.columns]
            raw[RANDOM_DRAW] = ids.row_keys(inputs.content_ids(rows, read, repeats), False)
        return features, raw

    @property
    def need_the_batch(self) -> bool:
        """Tell whether a row's pick depends on the other rows of its batch."""
        return self.budget is not None or self.explore is not None

    def check(self, predictor: Predictor) -> None:
        """Refuse what no batch could be given."""
        names, budgeting = predictor.pool.names, predictor.selector.budgeting
        self.decision_rule(predictor)
        self._check_extras(predictor)
        if unknown := [name for name in self.exclude if name not in names]:
            raise SettingsError(f"--exclude names {unknown[0]!r}; the model has {', '.join(names)}")
        if not (left := [at for at, name in enumerate(names) if name not in self.exclude]):
            raise SettingsError("--exclude leaves no algorithm")
        if self.explore is not None:
            if predictor.selector.space.task.has_predictions:
                raise SettingsError("--explore needs a run on --scores or --costs")
            if not (isinstance(self.explore, Real) and 0 <= float(self.explore) <= 1):
                raise SettingsError(f"--explore is {self.explore!r}: give a share from 0 to 1")
        if self.balance is not None and (self.budget is None or not np.isfinite(self.balance)):
            raise SettingsError("a balance must be a finite number, and needs a budget")
        if self.budget is None:
            return
        if not budgeting:
            raise SettingsError("--budget needs a run on --scores, with --costs or select.costs")
        cheapest = left[budgeting.mean_costs[left].argmin()]
        if not self.budget >= budgeting.mean_costs[cheapest] * (1 - 1e-9):
            raise SettingsError(
                f"--budget {self.budget:g} is below {budgeting.mean_costs[cheapest]:.6g}, the mean "
                f"cost of the cheapest algorithm, {names[cheapest]}"
            )

    def limits(self, predictor: Predictor, sample: Callable[[], Sample]) -> Limits:
        """Settle the limits for one batch, of which `sample` gives some rows or all."""
        limits, selector = self._for_any_batch(predictor), predictor.selector
        if not self.need_the_batch:
            return limits
        features, raw, rows = sample()
        if not rows:
            return limits
        offers, exploration = selector.offers(features).without(limits.excluded), limits.exploration
        if self.budget is None:
            return replace(limits, exploration=exploration and exploration.scaled(offers, 0))
        batch = Batch(offers, raw[RANDOM_DRAW].to_numpy() if exploration else np.empty(0), rows)
        assert selector.budgeting
        assert selector.budgeting.usual
        usual = selector.budgeting.usual.without(limits.excluded)
        if self.balance is None:
            batch.check(self.budget)
            least = usual.rate_for(self.budget) if rows < selector.budgeting.thrifty_rows else 0
            rate, exploration = batch.within(self.budget, exploration, least)
        else:
            rate, exploration = batch.with_balance(self.budget, self.balance, usual, exploration)
        return replace(limits, rate=rate, exploration=exploration)

    def limits_as_in_validation(self, predictor: Predictor) -> Limits:
        """Settle the limits for rows whose batch is not known, as the validation rows would."""
        limits, selector = self._for_any_batch(predictor), predictor.selector
        if not self.need_the_batch:
            return limits
        if selector.budgeting and selector.budgeting.usual:
            usual = selector.budgeting.usual.without(limits.excluded)
        elif selector.monitor:
            usual = selector.offers(selector.monitor.features).without(limits.excluded)
        else:
            raise SettingsError("this model can explore only in a batch that it sees whole")
        if self.budget is None:
            return replace(
                limits, exploration=limits.exploration and limits.exploration.scaled(usual, 0)
            )
        draws = np.random.default_rng(0).integers(-(2**63), 2**63, len(usual.costs))
        rate, exploration = Batch(usual, draws, len(draws)).within(self.budget, limits.exploration)
        return replace(limits, rate=rate, exploration=exploration)

    def _for_any_batch(self, predictor: Predictor) -> Limits:
        self.check(predictor)
        excluded, exploration = tuple(map(predictor.pool.names.index, self.exclude)), None
        if self.explore is not None:
            exploration = Exploration(self.explore, predictor.selector.experience.doubt)
        limits = Limits(None, excluded, self.decision_rule(predictor), exploration, self.levels)
        if not self.reasons:
            return limits
        return replace(limits, reasons=int(self.reasons), attribution=predictor.attribution)

    def _check_extras(self, predictor: Predictor) -> None:
        selector = predictor.selector
        if self.levels and "lower" not in predictor.columns:
            raise SettingsError("--quantiles needs a label that is a number, and method informed")
        if self.levels and not selector.policy.misses:
            raise SettingsError(
                "--quantiles needs a model of this release; run personas index --force"
            )
        if self.reasons is None:
            return
        if not (isinstance(self.reasons, Real) and self.reasons >= 1 and self.reasons % 1 == 0):
            raise SettingsError(f"--reasons is {self.reasons!r}: give a whole number of 1 or more")
        if not selector.space.task.has_predictions:
            raise SettingsError(
                "--reasons needs a run with a label; explain says why a row got its pick"
            )
        if not (selector.attribution or selector.monitor):
            raise SettingsError(
                "this model cannot give reasons; export it with --reasons, or train it again"
            )
