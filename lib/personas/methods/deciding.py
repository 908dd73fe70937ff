"""Try every selector on the validation rows, and decide which one `estimate` serves."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from personas.config import SelectSettings
from personas.embedding.training_data import TrainingData
from personas.ensemble.decision import (
    SERVED_BY_SETTING,
    Baseline,
    Decision,
    charges,
    choose,
    contradicting,
    with_calibration,
)
from personas.methods.trial import Trial
from personas.model.selector import Selection, Selector
from personas.parallel import ParallelMap
from personas.tasks.answers import Answer, Pick
from personas.tasks.examples import Examples

_ASKED_ROWS = 5_000  # a worker's


def baseline_answers(baselines: Mapping[str, Baseline], rows: Examples) -> dict[str, Answer]:
    return {
        name: each.answer(rows.features, rows.predictions).on(rows)
        for name, each in baselines.items()
    }


def losses_on(
    selector: Selector, baselines: Mapping[str, Baseline], rows: Examples
) -> dict[str, np.ndarray]:
    """Look the rows up, and return the loss on each of whatever could be served."""
    answers = selector.own_answers(selector.decide(rows.features, rows.predictions), rows)
    return _losses(answers | baseline_answers(baselines, rows), rows, selector)


def decide(
    selector: Selector,
    trial: Trial,
    baselines: Mapping[str, Baseline],
    settings: SelectSettings,
    data: TrainingData,
) -> Decision:
    """Choose what is served, and calibrate it. The selector's decision has the constant."""
    task, policy, rows = selector.space.task, selector.policy, trial.validation.examples
    # A method that runs one algorithm a row is chosen for that, so no baseline may run them all.
    runs_all = selector.space.inputs.sees_predictions
    baselines = {
        name: each for name, each in baselines.items() if runs_all or not each.needs_predictions
    }

    selection = Selection.joined(list(map(selector.read, trial.chunks)))
    answers = selector.own_answers(selection, rows) | _asked(baselines, rows, data.parallel_map)
    losses = _losses(answers, rows, selector)
    losses = {name: each for name, each in losses.items() if np.isfinite(each).all()}
    chosen = serves = SERVED_BY_SETTING.get(settings.serve) or choose(
        losses, rows, settings.confidence
    )
    if settings.serve == "auto" and (test := data.tested(partial(losses_on, selector, baselines))):
        while better := contradicting(serves, losses, test):
            serves = better
    decision = replace(
        selector.decision,
        serves=serves,
        baseline=baselines.get(serves),
        losses={name: float(rows.mean(each)) for name, each in losses.items()},
        is_forced=settings.serve != "auto",
        overruled=None if serves == chosen else chosen,
    )
    pick = Pick(rows.first_answering(selection.ranking))
    if not task.has_predictions:
        regrets = _expected_losses(trial, *[pick.algorithm] * 3)
        return replace(decision, usual_loss=float(rows.mean(regrets)))
    estimate = answers[serves].predicted(rows)
    decision = with_calibration(decision, estimate, trial.validation, task, policy.coverage)
    estimate = decision.calibrated(estimate)
    expected = float(
        rows.mean(_expected_losses(trial, estimate, pick.algorithm, pick.predicted(rows)))
    )
    usual = float(rows.mean(task.loss(rows.label, estimate)))
    return replace(decision, loss_factor=usual / expected if expected else 1, usual_loss=usual)


def _losses(
    answers: Mapping[str, Answer], rows: Examples, selector: Selector
) -> dict[str, np.ndarray]:
    """Return each row's loss with any price, which is infinite for what cannot be served."""
    task, penalties = selector.space.task, np.array(selector.policy.penalties)
    return {
        name: answer.losses(rows, task) + charges(name, answer, penalties)
        for name, answer in answers.items()
    }


def _asked(
    baselines: Mapping[str, Baseline], rows: Examples, parallel_map: ParallelMap
) -> dict[str, Answer]:
    if not baselines:
        return {}
    parts = [rows[at : at + _ASKED_ROWS] for at in range(0, len(rows), _ASKED_ROWS)]
    answers = list(parallel_map(partial(baseline_answers, baselines), parts))
    by_name = {name: [each[name] for each in answers] for name in baselines}
    return {name: parts[0].joined(parts) for name, parts in by_name.items()}


def _expected_losses(trial: Trial, *by_row: np.ndarray) -> np.ndarray:
    """`by_row` is the estimate, the pick, and the pick's prediction."""
    starts = np.cumsum([len(near.features) for near in trial.chunks[:-1]], dtype=int)
    parts = zip(trial.chunks, *(np.split(each, starts) for each in by_row), strict=True)
    return np.concatenate(
        [
            near.expected_loss(estimate, (choice, prediction), trial.policy)
            for near, estimate, choice, prediction in parts
        ]
    )
