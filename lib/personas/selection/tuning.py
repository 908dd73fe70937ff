"""Choices made on validation rows: the rules, and what to serve.

Whether selection beats the single best at all is judged on both halves of those rows, since that
test needs every row it can get.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from personas.config import SelectSettings
from personas.selection import decision as deciding
from personas.selection.decision import Decision, Rival
from personas.selection.neighbourhoods import Neighbourhoods
from personas.selection.rules import NeighbourRule, Policy
from personas.selection.selector import Selection, Selector
from personas.selection.significance import corrected, is_real
from personas.selection.training_data import SideBySide
from personas.tasks.examples import Examples, Validation

_ASKED_ROWS = 5_000  # a worker's


@dataclass(frozen=True)
class Trial:
    """Validation rows with their neighbours, on which rules are tried."""

    validation: Validation
    chunks: list[Neighbourhoods]
    policy: Policy

    def picks(self, by: NeighbourRule | None) -> np.ndarray:
        ranking = np.vstack([near.ranking(by, self.policy) for near in self.chunks])
        return self.validation.examples.first_answering(ranking)

    def pick_losses(self, by: NeighbourRule | None) -> np.ndarray:
        charged = self.validation.examples.errors + self.policy.penalties
        return np.asarray(charged[np.arange(len(charged)), self.picks(by)])

    def blend_losses(self, by: NeighbourRule | None) -> np.ndarray:
        if by is None:
            return self.pick_losses(None)
        blends = np.concatenate([np.asarray(near.blend(by, self.policy)) for near in self.chunks])
        return self.chunks[0].loss(self.validation.examples.label, blends)

    def choose(
        self,
        options: list[NeighbourRule],
        losses_of: Callable[[NeighbourRule | None], np.ndarray],
        confidence: float,
    ) -> NeighbourRule | None:
        """The first option unless another is better, or none unless that beats the single best."""
        tunes, tuning = ~self.validation.calibrates, self.validation.tuning
        losses = {option: losses_of(option) for option in options}
        best = min(options, key=lambda option: float(tuning.mean(losses[option][tunes])))
        strict = corrected(confidence, len(options))
        is_ahead = is_real((losses[options[0]] - losses[best])[tunes], tuning, strict)
        chosen, confidence = (best, strict) if is_ahead else (options[0], confidence)
        pays = is_real(losses_of(None) - losses[chosen], self.validation.examples, confidence)
        return chosen if pays else None

    def choose_blend(
        self, options: list[NeighbourRule], pick: NeighbourRule | None, confidence: float
    ) -> NeighbourRule | None:
        """Where the pick has shown that neighbours pay, the blend need only do better than it."""
        rows, first = self.validation.examples, options[0]
        leads = pick and rows.mean(self.blend_losses(first) - self.pick_losses(pick)) < 0
        return self.choose(options, self.blend_losses, confidence) or (first if leads else None)


def rival_answers(rivals: Mapping[str, Rival], rows: Examples) -> dict[str, np.ndarray]:
    answers = {name: each.answer(rows.features, rows.predictions) for name, each in rivals.items()}
    return {
        name: rows.first_answering(answer) if answer.dtype.kind == "i" else answer
        for name, answer in answers.items()
    }


def decide(
    selector: Selector,
    trial: Trial,
    rivals: Mapping[str, Rival],
    settings: SelectSettings,
    side_by_side: SideBySide,
) -> Decision:
    """What `estimate` serves, and its calibration. The selector's decision has the constant."""
    task, policy, rows = selector.space.task, selector.policy, trial.validation.examples
    # A method that runs one algorithm a row is chosen for that, so no rival may run them all.
    runs_all = selector.space.inputs.sees_predictions
    rivals = {name: each for name, each in rivals.items() if runs_all or not each.needs_predictions}
    own = selector.own_answers(Selection.joined(list(map(selector.read, trial.chunks))), rows)
    answers, penalties = own | _asked(rivals, rows, side_by_side), np.array(policy.penalties)
    charged = {
        name: deciding.losses_of(answer, rows, task) + deciding.charges(name, answer, penalties)
        for name, answer in answers.items()
    }
    losses = {name: each for name, each in charged.items() if np.isfinite(each).all()}
    serves = deciding.choose(losses, rows, settings.confidence)
    serves = deciding.SERVED_BY_SETTING.get(settings.serve, serves)
    decision = replace(
        selector.decision,
        serves=serves,
        rival=rivals.get(serves),
        losses={name: float(rows.mean(each)) for name, each in losses.items()},
        is_forced=settings.serve != "auto",
    )
    if not task.has_predictions:
        regrets = _expected_losses(trial, *[own["personas"]] * 3)
        return replace(decision, usual_loss=float(rows.mean(regrets)))
    estimate = deciding.predicted(answers[serves], rows)
    decision = deciding.with_calibration(
        decision, estimate, trial.validation, task, policy.coverage
    )
    estimate = decision.calibrated(estimate)
    picked = own["personas"], deciding.predicted(own["personas"], rows)
    expected = float(rows.mean(_expected_losses(trial, estimate, *picked)))
    usual = float(rows.mean(task.loss(rows.label, estimate)))
    return replace(decision, loss_factor=usual / expected if expected else 1, usual_loss=usual)


def _asked(
    rivals: Mapping[str, Rival], rows: Examples, side_by_side: SideBySide
) -> dict[str, np.ndarray]:
    if not rivals:
        return {}
    parts = [rows[at : at + _ASKED_ROWS] for at in range(0, len(rows), _ASKED_ROWS)]
    answers = list(side_by_side(partial(rival_answers, rivals), parts))
    return {name: np.concatenate([each[name] for each in answers]) for name in rivals}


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
