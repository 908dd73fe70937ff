"""Score every selector on some rows, as sums by block that can be added up across executors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from personas.selection import decision as deciding
from personas.selection.rules import NeighbourRule
from personas.selection.selector import Selection, Selector
from personas.tasks.examples import Examples
from personas.tasks.losses import AbsoluteError
from personas.tasks.task import Classification

FIGURES = ("weight", "loss", "charged", "mae", "accuracy", "coverage")


def tallies(
    selector: Selector,
    rows: Examples,
    rivals: dict[str, np.ndarray],
    rules: list[NeighbourRule],
    singles: list[str],
) -> Iterator[pd.DataFrame]:
    """One table a selector: `block`, the `FIGURES`, each algorithm's picks, `selector`, `order`."""
    policy, decision = selector.policy, selector.decision
    parts, picks = [], []
    for near in selector.look_up(rows.features, rows.predictions):
        parts.append(selector.read(near))
        picks.append([near.ranking(rule, policy) for rule in rules])
    selection = Selection.joined(parts)
    assert selector.personas
    answers = selector.own_answers(selection, rows) | rivals
    answers["estimate"] = served = answers[decision.serves]
    if decision.power != 1:
        answers["estimate"] = decision.calibrated(deciding.predicted(served, rows))
    standing = np.tile(policy.standing, (len(rows), 1))
    own_first = np.argsort(
        standing != selector.personas.best[selection.persona][:, None], 1, "stable"
    )
    # Scores of 0 and 1 tie on most rows, and the order of the names must not settle those.
    in_standing = np.where(rows.answered, rows.errors, np.inf)[:, policy.standing]
    answers |= {
        "oracle": np.take(policy.standing, in_standing.argmin(axis=1)),
        "by_persona": rows.first_answering(np.take_along_axis(standing, own_first, axis=1)),
        **{
            rule.name: rows.first_answering(np.vstack(each))
            for rule, *each in zip(rules, *picks, strict=True)
        },
        **{name: np.full(len(rows), at) for at, name in enumerate(singles)},
    }
    if scheduler := selector.scheduler:
        needed = rows.errors + rows.label[:, None]
        runtimes = selector.schedules(rows.features).runtimes(needed, scheduler.cutoff)
        # Where every solver timed out, no schedule has any regret.
        answers["schedule"] = np.where(rows.label < scheduler.cutoff, runtimes, rows.label)
    covered = _covered(selector, selection, answers["estimate"], rows)
    columns = [*FIGURES, *(f"picks{at}" for at in range(len(singles)))]
    for order, (name, answer) in enumerate(answers.items()):
        figures = _figures(selector, name, answer, rows) | {"coverage": covered.get(name, np.nan)}
        weighted = pd.DataFrame(figures, columns=columns, dtype=float).mul(rows.weight, axis=0)
        by_block = weighted.groupby(rows.block.astype(np.int64)).sum(min_count=1)
        yield by_block.reset_index(names="block").assign(selector=name, order=order)


def _figures(selector: Selector, name: str, answer: np.ndarray, rows: Examples) -> dict[str, Any]:
    task, is_pick = selector.space.task, answer.dtype.kind == "i"
    loss, predicted = deciding.losses_of(answer, rows, task), deciding.predicted(answer, rows)
    charged = loss + deciding.charges(name, answer, np.array(selector.policy.penalties))
    figures = {"weight": 1, "loss": loss, "charged": np.where(np.isinf(charged), np.nan, charged)}
    if is_pick:
        figures |= {f"picks{at}": answer == at for at in range(rows.errors.shape[1])}
    if isinstance(task, Classification):
        return figures | {"accuracy": predicted.argmax(axis=1) == rows.label}
    figures["mae"] = (
        loss if isinstance(task.loss, AbsoluteError) else np.abs(predicted - rows.label)
    )
    return figures | ({"accuracy": loss == rows.errors.min(axis=1)} if is_pick else {})


def _covered(
    selector: Selector, selection: Selection, estimate: np.ndarray, rows: Examples
) -> dict[str, np.ndarray]:
    """By the selectors that it goes with: whether the label is in the interval or the set."""
    if isinstance(selector.space.task, Classification):
        sets = selector.decision.in_set(deciding.predicted(estimate, rows))
        inside = sets[np.arange(len(rows)), rows.label.astype(int)]
        return dict.fromkeys(["estimate", selector.decision.serves], inside)
    if selection.lower is None or selection.upper is None:
        return {}
    inside = (selection.lower <= rows.label) & (rows.label <= selection.upper)
    return dict.fromkeys(["estimate", "blend"], inside)
