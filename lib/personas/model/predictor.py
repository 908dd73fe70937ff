"""Put a whole trained model together.

It needs neither Spark nor torch; the selection UDF only wraps it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise, starmap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from personas import threads
from personas.ensemble.decision import Decision
from personas.features.decoding import Decoder
from personas.features.inputs import InputRecord
from personas.model import layout
from personas.model.corrector import Corrector, evidence
from personas.model.measured import Measured
from personas.model.outcome_overlay import OutcomeOverlay
from personas.model.overlay import Overlay
from personas.model.selector import Selection, Selector
from personas.neighbours.neighbourhoods import Neighbourhoods, Picked
from personas.pool.pool import Pool
from personas.reasons.attribution import Attribution
from personas.routing.exploration import drawn
from personas.routing.limits import RANDOM_DRAW, Limits
from personas.routing.schedules import Schedules
from personas.tasks.answers import Prediction, Ranking
from personas.tasks.decision_rule import DecisionRule

if TYPE_CHECKING:
    from personas.monitoring.monitor import Monitor

_INTERVAL = ("blend", "lower", "upper")


@dataclass(frozen=True)
class Served:
    """Hold all that is said of some rows, with classes still as probabilities."""

    selection: Selection
    choice: np.ndarray
    prediction: np.ndarray  # for a performance table, the expected regret
    blend: np.ndarray | None
    estimate: np.ndarray
    source: np.ndarray | None  # the algorithm behind the estimate, if it is one of the pool's
    expected_loss: np.ndarray
    expected_cost: np.ndarray | None
    schedules: Schedules | None
    propensity: np.ndarray | None = None
    quantiles: np.ndarray | None = None  # (rows, levels)


def estimates(served: list[Served]) -> np.ndarray:
    return np.concatenate([each.estimate for each in served])


@dataclass(frozen=True)
class Predictor:
    inputs: InputRecord
    pool: Pool
    selector: Selector
    decoder: Decoder | None = None  # format 2 kept it only in the run
    limits: Limits = field(default_factory=Limits)  # of one request; never stored
    overlay: Overlay | OutcomeOverlay | None = None  # of late rows; `selector` then includes it
    trained: Selector | None = None  # and this is the selector without it
    # If it has taken in its held-out rows, this loads the parts that had not.
    measured: Callable[[], Measured] | None = None
    # A stored model keeps its `attribution` through this, which takes the function that makes it.
    keeper: Callable[..., Attribution] | None = None

    def as_measured(self) -> "Predictor":
        """Return the model that has seen no validation or test row, and no late label."""
        keeper = self.keeper and partial(self.keeper, state="measured")
        model = replace(self.as_trained(), keeper=keeper)
        if self.measured is None:
            return model
        parts = self.measured()
        selector = parts.selector(model.selector)
        return replace(model, pool=parts.pool or model.pool, selector=selector, measured=None)

    def as_trained(self) -> "Predictor":
        pool, selector = self.pool.as_trained(), self.trained or self.selector
        return replace(self, pool=pool, selector=selector, overlay=None, trained=None, keeper=None)

    def with_overlay(self, overlay: Overlay | OutcomeOverlay | None) -> "Predictor":
        """Return the model with this overlay, in place of any that it has."""
        base = self.as_trained()
        if overlay is None:
            return base
        selector = overlay.on(base.selector)
        if isinstance(overlay, OutcomeOverlay):
            pool = base.pool.joined_by(overlay.added)
        else:
            pool = base.pool.with_level(base.pool.outlook.level, overlay.level)
        return replace(base, pool=pool, selector=selector, overlay=overlay, trained=base.selector)

    def with_selector(self, change: Callable[[Selector], Selector]) -> "Predictor":
        """Return the model whose trained selector is changed so. Any overlay stays on top."""
        trained = self.as_trained()
        return replace(trained, selector=change(trained.selector)).with_overlay(self.overlay)

    @property
    def columns(self) -> dict[str, pa.DataType]:
        return layout.columns(self)

    @property
    def decision_rule(self) -> DecisionRule:
        return self.limits.decision_rule or self.selector.decision.rule

    @cached_property
    def attribution(self) -> Attribution:
        """Return the copy of the model that gives its reasons. Making it takes some seconds."""
        if self.selector.attribution:
            return self.selector.attribution
        assert self.selector.monitor
        make = partial(self.attribution_on, self.selector.monitor)
        return self.keeper(make) if self.keeper else make()

    def attribution_on(self, kept: "Monitor", is_shared: bool = False) -> Attribution:
        """Make that copy from these rows. Only the validation rows have their raw columns."""
        features = kept.features if self.inputs.raw else np.vstack([kept.usual, kept.features])
        raw = kept.columns.reindex(range(len(features)))
        with threads.for_rows(100 * len(features)):
            return Attribution.fit(
                lambda *rows: estimates(self.serve(*rows)), self.inputs, features, raw, is_shared
            )

    def select(
        self, features: np.ndarray, raw: pd.DataFrame, all_predictions: bool = False
    ) -> pd.DataFrame:
        """Select for rows that are already encoded."""
        if len(features) == 0:
            blank = np.zeros((1, features.shape[1]), np.float32)
            blank_raw = raw.reindex([0]).assign(**{RANDOM_DRAW: 0})
            return self.select(blank, blank_raw, all_predictions)[:0]
        if not (all_predictions and (task := self.selector.space.task).has_predictions):
            return self.table(self.serve(features, raw), features, raw)
        predictions = self.pool.predict(features, raw)
        totals = (predictions.T * self.inputs.exposures(raw)).T
        each = zip(self.pool.names, map(task.in_full, totals.swapaxes(0, 1)), strict=True)
        others = pd.DataFrame({f"predictions.{name}": values for name, values in each})
        return self.table(self.serve(features, raw, predictions), features, raw).join(others)

    def losses(self, features: np.ndarray, raw: pd.DataFrame, label: np.ndarray) -> np.ndarray:
        """Return the loss of each row's estimate.

        A row that nothing answers is as bad as the worst.
        """
        estimate = estimates(self.serve(features, raw))
        losses = np.ma.masked_invalid(self.selector.space.task.loss(label, estimate))
        return np.asarray(losses.filled(losses.max() if losses.count() else np.inf))

    def regrets(self, features: np.ndarray, raw: pd.DataFrame, errors: np.ndarray) -> np.ndarray:
        """Return the one of each row's `errors` that is served, for a performance table."""
        chosen = np.concatenate([np.asarray(each.source) for each in self.serve(features, raw)])
        return np.asarray(errors[np.arange(len(chosen)), chosen])

    def charges(self, served: list[Served], penalties: Mapping[str, float]) -> np.ndarray | float:
        """Return the price of the algorithms behind each row's estimate. A blend runs them all."""
        prices = np.array([penalties.get(name, 0) for name in self.pool.names])
        if sources := [each.source for each in served if each.source is not None]:
            return np.asarray(prices[np.concatenate(sources)])
        return float(prices.sum() * (self.selector.decision.serves == "blend"))

    def table(self, parts: list[Served], features: np.ndarray, raw: pd.DataFrame) -> pd.DataFrame:
        """Lay out what was served for these rows as a selection."""
        ends = np.cumsum([0, *(len(each.choice) for each in parts)])
        chunks = zip(parts, starmap(slice, pairwise(ends)), strict=True)
        tables = [layout.table(self, each, features[rows], raw.iloc[rows]) for each, rows in chunks]
        return pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]

    def serve(
        self, features: np.ndarray, raw: pd.DataFrame, predictions: np.ndarray | None = None
    ) -> list[Served]:
        corrector = self.overlay.corrector if self.overlay else None
        with threads.for_rows(len(features)):
            chunks = self.uncorrected(features, raw, predictions)
            return [
                self._with_quantiles(near, self.corrected(near, served, corrector), bool(corrector))
                for near, served in chunks
            ]

    def uncorrected(
        self, features: np.ndarray, raw: pd.DataFrame, predictions: np.ndarray | None = None
    ) -> Iterator[tuple[Neighbourhoods, Served]]:
        """Serve the rows a chunk at a time, without the corrector.

        Unless all are needed, only a row's chosen algorithm runs.
        """
        idle = self.selector.policy.idle
        if predictions is None and self.selector.space.inputs.sees_predictions:
            # With an algorithm excluded, any other may have to step in.
            predictions = self.pool.predict(features, raw, () if self.limits.excluded else idle)
        novelty, start = self.selector.novelty, 0
        sound = None if predictions is None else novelty.without_outliers(predictions, features)
        for near in self.selector.look_up(features, sound):
            rows = slice(start, start := start + len(near.features))
            known = None if sound is None else sound[rows]
            served = self._serve(near, self._runner(near, raw.iloc[rows], known))
            if self.limits.exploration:
                served = self._explored(near, served, raw[RANDOM_DRAW].to_numpy(np.int64)[rows])
            is_blended = predictions is not None and near.predictions is not None
            seen = np.asarray(predictions)[rows] if is_blended else served.prediction[:, None]
            unusual = served.selection.unusual | novelty.has_odd(np.delete(seen, idle, axis=1))
            yield near, replace(served, selection=replace(served.selection, unusual=unusual))

    def evidence(self, near: Neighbourhoods, served: Served) -> np.ndarray:
        consensus = near.consensus((served.choice, served.prediction), self.selector.policy)
        return evidence(served.estimate, consensus, served.prediction)

    def corrected(
        self, near: Neighbourhoods, served: Served, corrector: Corrector | None
    ) -> Served:
        """Apply what late labels have taught to the answers.

        The corrected estimate is also the blend, and the interval goes with it.
        """
        if corrector is None:
            return served
        selector, selection = self.selector, served.selection
        estimate = selector.policy.possible(corrector(self.evidence(near, served), served.estimate))
        if served.blend is not None:
            moved = selector.blended(near, estimate)
            selection = replace(selection, **dict(zip(_INTERVAL, moved, strict=False)))
        expected = near.expected_loss(estimate, (served.choice, served.prediction), selector.policy)
        return replace(
            served,
            selection=selection,
            blend=selection.blend,
            estimate=estimate,
            expected_loss=expected * selector.decision.loss_factor,
        )

    def predictions(self, features: np.ndarray, raw: pd.DataFrame) -> np.ndarray:
        """Return every algorithm's predictions, with NaN for one that is missing or an outlier."""
        return self.selector.novelty.without_outliers(self.pool.predict(features, raw), features)

    def _with_quantiles(self, near: Neighbourhoods, served: Served, is_corrected: bool) -> Served:
        if not (levels := self.limits.quantiles):
            return served
        moved = served.estimate if is_corrected else None
        return replace(served, quantiles=self.selector.quantiles(near, levels, moved))

    def _runner(
        self, near: Neighbourhoods, raw: pd.DataFrame, known: np.ndarray | None
    ) -> Callable[[np.ndarray], Picked]:
        policy, budgeting = self.selector.policy, self.selector.budgeting
        rule = budgeting.rule if budgeting and self.limits.rate is not None else policy.pick

        def run(ranking: np.ndarray) -> Picked:
            if not self.selector.space.task.has_predictions:
                regrets = np.take_along_axis(near.expected_errors(rule, policy), ranking, 1)
                return ranking[:, 0], regrets[:, 0]
            answer = partial(self.pool.first_answer, ranking, near.features, raw)
            picked = answer(known)
            # Only the other algorithms can tell whether an extreme answer is an outlier.
            is_in_doubt = known is None and self.selector.novelty.has_odd(picked[1][:, None]).any()
            return answer(self.predictions(near.features, raw)) if is_in_doubt else picked

        return run

    def _serve(self, near: Neighbourhoods, run: Callable[[np.ndarray], Picked]) -> Served:
        decision, policy = self.selector.decision, self.selector.policy
        selection, overall_ranking = self.selector.read(near), near.ranking(None, policy)
        if (budgeting := self.selector.budgeting) and self.limits.rate is not None:
            ranking = self.selector.offers_near(near).ranking(self.limits.rate)
            selection, decision = replace(selection, ranking=ranking), Decision("personas")
        selection = replace(selection, ranking=self.limits.allowed(selection.ranking))
        picked, blend = run(selection.ranking), selection.blend
        if blend is not None and policy.blend is None:
            blend = run(self.limits.allowed(overall_ranking))[1]

        answer: Ranking | Prediction
        if decision.baseline:
            answer = decision.baseline.answer(near.features, near.predictions)
        elif decision.serves == "constant":
            answer = Prediction(np.repeat(np.asarray(decision.constant), len(picked[0]), axis=0))
        elif decision.serves == "blend":
            answer = Prediction(np.asarray(blend))
        else:
            answer = Ranking(
                selection.ranking if decision.serves == "personas" else overall_ranking
            )
        if isinstance(answer, Prediction):
            source, estimate = None, answer.values
        elif answer.algorithms is selection.ranking:
            source, estimate = picked
        else:
            source, estimate = run(self.limits.allowed(answer.algorithms))
        estimate = self.selector.as_served(estimate)
        expected, cost = picked[1], None
        if self.selector.space.task.has_predictions:
            expected = near.expected_loss(estimate, picked, policy) * decision.loss_factor
        if budgeting:
            cost = budgeting.costs(near.features)[np.arange(len(estimate)), source]
        scheduler = self.selector.scheduler
        schedules = scheduler.schedules(near, selection.ranking) if scheduler else None
        return Served(selection, *picked, blend, estimate, source, expected, cost, schedules)

    def _explored(self, near: Neighbourhoods, served: Served, draws: np.ndarray) -> Served:
        """Draw each row's algorithm, and record the chance that it had.

        What is drawn is both the pick and the estimate, so that the selection is a log.
        """
        limits, scheduler, rows = self.limits, self.selector.scheduler, np.arange(len(draws))
        assert limits.exploration
        offers = self.selector.offers_near(near).without(limits.excluded)
        chances = limits.exploration.chances(offers, limits.rate or 0, np.asarray(served.source))
        choice, ranking = drawn(chances, draws), served.selection.ranking
        first = np.argsort(ranking != choice[:, None], axis=1, kind="stable")
        ranking, regret = np.take_along_axis(ranking, first, axis=1), offers.regrets[rows, choice]
        return replace(
            served,
            selection=replace(served.selection, ranking=ranking),
            choice=choice,
            source=choice,
            prediction=regret,
            expected_loss=regret,
            expected_cost=offers.paid(choice),
            schedules=scheduler.schedules(near, ranking) if scheduler else None,
            propensity=chances[rows, choice],
        )
