"""Score every selector on some rows, as sums by block that can be added up across executors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from personas.model.selector import Selection, Selector
from personas.neighbours.rules import NeighbourRule
from personas.tasks.answers import Answer, Pick, Prediction, Ranking
from personas.tasks.examples import Examples
from personas.tasks.losses import AbsoluteError, aims_at_mean
from personas.tasks.task import Classification

FIGURES = (
    "weight",
    "loss",
    "charged",
    "mae",
    "accuracy",
    "coverage",
    "payoff",
    "estimated",
    "label",
)


def tallies(
    selector: Selector,
    rows: Examples,
    baselines: dict[str, Answer],
    rules: list[NeighbourRule],
    singles: list[str],
) -> Iterator[pd.DataFrame]:
    """Yield a table a selector, with `block`, the `FIGURES`, the picks, `selector` and `order`.

    With a positive class, only rows with the same `score` and `is_positive` are added up.
    """
    policy, decision = selector.policy, selector.decision
    parts, picks = [], []
    for near in selector.look_up(rows.features, rows.predictions):
        parts.append(selector.read(near))
        picks.append([near.ranking(rule, policy) for rule in rules])
    selection = Selection.joined(parts)
    assert selector.personas
    answers = selector.own_answers(selection, rows) | baselines
    answers["estimate"] = selector.estimate(answers, rows)
    overall_ranking = np.tile(policy.overall_ranking, (len(rows), 1))
    own_first = np.argsort(
        overall_ranking != selector.personas.best[selection.persona][:, None], 1, "stable"
    )
    # Scores of 0 and 1 tie on most rows, and the order of the names must not settle those.
    in_overall_ranking = np.where(rows.answered, rows.errors, np.inf)[:, policy.overall_ranking]
    answers |= {
        "oracle": Pick(np.take(policy.overall_ranking, in_overall_ranking.argmin(axis=1))),
        "by_persona": Ranking(np.take_along_axis(overall_ranking, own_first, axis=1)).on(rows),
        **{
            rule.name: Ranking(np.vstack(each)).on(rows)
            for rule, *each in zip(rules, *picks, strict=True)
        },
        **{name: Pick(np.full(len(rows), at)) for at, name in enumerate(singles)},
    }
    if scheduler := selector.scheduler:
        needed = rows.errors + rows.label[:, None]
        runtimes = selector.schedules(rows.features).runtimes(needed, scheduler.cutoff)
        # Where every solver timed out, no schedule has any regret.
        answers["schedule"] = Prediction(
            np.where(rows.label < scheduler.cutoff, runtimes, rows.label)
        )
    covered = _covered(selector, selection, answers["estimate"], rows)
    columns = [*FIGURES, *(f"picks{at}" for at in range(len(singles)))]
    unranked = {"oracle", *(rule.name for rule in rules)}
    for order, (name, answer) in enumerate(answers.items()):
        figures = _figures(selector, name, answer, rows) | {"coverage": covered.get(name, np.nan)}
        weighted = pd.DataFrame(figures, columns=columns, dtype=float).mul(rows.weight, axis=0)
        keys = {"block": rows.block.astype(np.int64), "score": np.nan, "is_positive": False}
        if (positive := decision.rule.positive) is not None and name not in unranked:
            keys["score"] = answer.predicted(rows)[:, positive]
            keys["is_positive"] = rows.label == positive
        sums = weighted.assign(**keys).groupby(list(keys), dropna=False).sum(min_count=1)
        yield sums.reset_index().assign(selector=name, order=order)


def _figures(selector: Selector, name: str, answer: Answer, rows: Examples) -> dict[str, Any]:
    task = selector.space.task
    loss, predicted = answer.losses(rows, task), answer.predicted(rows)
    charged = loss + selector.charges(name, answer)
    figures = {"weight": 1, "loss": loss, "charged": np.where(np.isinf(charged), np.nan, charged)}
    if isinstance(answer, Pick):
        figures |= {f"picks{at}": answer.algorithm == at for at in range(rows.errors.shape[1])}
        figures["accuracy"] = loss == rows.errors.min(axis=1)
    if isinstance(task, Classification):
        rule = selector.decision.rule
        is_right = rule.choose(predicted) == rows.label
        return figures | {"accuracy": is_right, "payoff": rule.earned(predicted, rows.label)}
    figures["mae"] = (
        loss if isinstance(task.loss, AbsoluteError) else np.abs(predicted - rows.label)
    )
    return figures | (
        {"estimated": predicted, "label": rows.label} if aims_at_mean(task.loss) else {}
    )


def _covered(
    selector: Selector, selection: Selection, estimate: Answer, rows: Examples
) -> dict[str, np.ndarray]:
    """Tell whether each label is in the interval or the set, for the selectors that have one."""
    if isinstance(selector.space.task, Classification):
        sets = selector.decision.in_set(estimate.predicted(rows))
        inside = sets[np.arange(len(rows)), rows.label.astype(int)]
        return dict.fromkeys(["estimate", selector.decision.serves], inside)
    if selection.lower is None or selection.upper is None:
        return {}
    inside = (selection.lower <= rows.label) & (rows.label <= selection.upper)
    return dict.fromkeys(["estimate", "blend"], inside)
