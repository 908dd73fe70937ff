"""Try every selector on the validation rows, and decide which one `estimate` serves."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from personas import caps
from personas.config import SelectSettings
from personas.ensemble.decision import (
    PLAIN,
    SERVED_BY_SETTING,
    Baseline,
    Decision,
    best_power,
    choose,
    contradicting,
)
from personas.methods.trial import Trial
from personas.model.selector import Selection, Selector
from personas.parallel import ParallelMap
from personas.tasks.answers import Answer, Pick
from personas.tasks.examples import Examples
from personas.tasks.task import Classification
from personas.tasks.totals import Totals


def baseline_answers(baselines: Mapping[str, Baseline], rows: Examples) -> dict[str, Answer]:
    return {
        name: each.answer(rows.features, rows.predictions).on(rows)
        for name, each in baselines.items()
    }


def answers_on(
    selector: Selector, baselines: Mapping[str, Baseline], rows: Examples
) -> dict[str, Answer]:
    """Look the rows up, and return the answer of whatever could be served, and the `estimate`."""
    decision = selector.decision
    baselines = {**baselines, **({decision.serves: decision.baseline} if decision.baseline else {})}
    answers = selector.own_answers(selector.decide(rows.features, rows.predictions), rows)
    answers |= baseline_answers(baselines, rows)
    return answers | {"estimate": selector.estimate(answers, rows)}


def losses_on(
    selector: Selector, baselines: Mapping[str, Baseline], rows: Examples
) -> dict[str, np.ndarray]:
    """Return the loss on each row of each of those answers."""
    return _losses(answers_on(selector, baselines, rows), rows, selector)


class Decider:
    """Hold every selector's answers for the validation rows, and decide on them what is served."""

    def __init__(
        self,
        selector: Selector,
        trial: Trial,
        baselines: Mapping[str, Baseline],
        parallel_map: ParallelMap,
    ) -> None:
        # A method that runs one algorithm a row is chosen for that, so no baseline may run all.
        runs_all, rows = selector.space.inputs.sees_predictions, trial.validation.examples
        self._selector, self._trial = selector, trial
        self._baselines = {
            n: b for n, b in baselines.items() if runs_all or not b.needs_predictions
        }
        selection = Selection.joined(list(map(selector.read, trial.chunks)))
        self._pick = Pick(rows.first_answering(selection.ranking))
        self._answers = selector.own_answers(selection, rows)
        self._answers |= _asked(self._baselines, rows, parallel_map)

    def decide(self, settings: SelectSettings, is_forward: bool) -> Decision:
        """Choose what is served, and calibrate it. `is_forward` says that new rows come later."""
        validation, rows = self._trial.validation, self._trial.validation.examples
        losses = _losses(self._answers, rows, self._selector)
        losses = {name: each for name, each in losses.items() if np.isfinite(each).all()}
        if self._selector.policy.keeps_order:  # a pick or a baseline would not
            losses = {name: each for name, each in losses.items() if name in (*PLAIN, "blend")}
        # A baseline that ignores the pool stands still in time, and validation rows flatter it by
        # coming right after its own. It replaces a blend only if the later test rows overrule that.
        frozen = [name for name, each in self._baselines.items() if not each.needs_predictions]
        left_out = frozen if is_forward and "blend" in losses else []
        tried = {name: each for name, each in losses.items() if name not in left_out}
        chosen = SERVED_BY_SETTING.get(settings.serve) or choose(tried, rows, settings.confidence)
        decision = replace(
            self._selector.decision,
            serves=chosen,
            baseline=self._baselines.get(chosen),
            losses={name: float(rows.mean(each)) for name, each in losses.items()},
            is_forced=settings.serve != "auto",
        )
        if isinstance(self._selector.space.task, Classification):
            probabilities = self._answers[chosen].predicted(rows)[~validation.calibrates]
            decision = replace(decision, power=best_power(probabilities, validation.tuning))
        return self._calibrated(decision)

    def overruled(self, decision: Decision, test: Totals) -> Decision | None:
        """Return what beats the decision on the test rows, in the form in which it did so."""
        serves = "estimate"
        while not decision.is_forced and (better := contradicting(serves, decision.losses, test)):
            serves = better
        if serves == "estimate":
            return None
        overruled, baseline = decision.serves, self._baselines.get(serves)
        decision = replace(decision, serves=serves, baseline=baseline, power=1)
        return self._calibrated(
            replace(decision, overruled=None if serves == overruled else overruled)
        )

    def _calibrated(self, decision: Decision) -> Decision:
        selector = replace(self._selector, decision=decision)
        served = selector.estimate(self._answers, self._trial.validation.examples)
        return _calibrated(selector, self._trial, served, self._pick)


def _calibrated(selector: Selector, trial: Trial, served: Answer, pick: Pick) -> Decision:
    """Scale the expected loss to the validation rows' real one, and size the sets of classes."""
    task, decision, rows = selector.space.task, selector.decision, trial.validation.examples
    if not task.has_predictions:
        regrets = _expected_losses(trial, *[pick.algorithm] * 3)
        return replace(decision, usual_loss=float(rows.mean(regrets)))
    estimate, calibrates = served.predicted(rows), trial.validation.calibrates
    if isinstance(task, Classification):
        coverage = selector.policy.coverage
        least = task.least_probability(estimate[calibrates], rows[calibrates], coverage)
        decision = replace(decision, least_probability=least, fills_empty_sets=True)
    expected = float(
        rows.mean(_expected_losses(trial, estimate, pick.algorithm, pick.predicted(rows)))
    )
    usual = float(rows.mean(task.loss(rows.label, estimate)))
    return replace(decision, loss_factor=usual / expected if expected else 1, usual_loss=usual)


def _losses(
    answers: Mapping[str, Answer], rows: Examples, selector: Selector
) -> dict[str, np.ndarray]:
    """Return each row's loss with any price, which is infinite for what cannot be served."""
    return {
        name: answer.losses(rows, selector.space.task) + selector.charges(name, answer)
        for name, answer in answers.items()
    }


def _asked(
    baselines: Mapping[str, Baseline], rows: Examples, parallel_map: ParallelMap
) -> dict[str, Answer]:
    if not baselines:
        return {}
    parts = [
        rows[at : at + caps.BASELINE_TASK_ROWS]
        for at in range(0, len(rows), caps.BASELINE_TASK_ROWS)
    ]
    answers = list(parallel_map(partial(baseline_answers, baselines), parts))
    by_name = {name: [each[name] for each in answers] for name in baselines}
    return {name: parts[0].joined(parts) for name, parts in by_name.items()}


def _expected_losses(trial: Trial, *by_row: np.ndarray) -> np.ndarray:
    """Return each row's expected loss.

    `by_row` is the estimate, the pick, and the pick's prediction.
    """
    starts = np.cumsum([len(near.features) for near in trial.chunks[:-1]], dtype=int)
    parts = zip(trial.chunks, *(np.split(each, starts) for each in by_row), strict=True)
    return np.concatenate(
        [
            near.expected_loss(estimate, (choice, prediction), trial.policy)
            for near, estimate, choice, prediction in parts
        ]
    )
