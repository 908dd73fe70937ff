"""Say what the model serves, and whether the test rows bear that out."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from personas.ensemble.decision import PICKERS, PLAIN, Decision, contradicting
from personas.tasks.task import Task
from personas.tasks.totals import Totals

BASELINES = {
    "raw_neighbours": "neighbours on the raw features",
    "error_forest": "a random forest on the errors",
    "average": "the plain average of the pool",
    "stack_snapped": "a boosted stack snapped to a pick",
    "stack_free": "a boosted stack",
    "refitted_catboost": "CatBoost refitted on all training rows",
    "tuned_boosting": "one tuned boosted model",
}
_OTHERS = {"personas": "the per-row pick", "blend": "the blend", "constant": "a constant"}

Outcome = Literal["gain", "no gain", "unconfirmed", "contradicted", "cannot tell"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    text: str
    ahead: str | None = None  # what it says gains on the single best and the constant


def _titles(single_best: str, task: Task) -> dict[str, str]:
    return BASELINES | _OTHERS | {"single_best": f"{single_best}, the best single {task.words[1]}"}


def advice_on(decision: Decision, single_best: str, task: Task) -> str:
    """Say what is served."""
    served, titles = decision.serves, _titles(single_best, task)
    advice = f"one {task.words[1]}, {single_best}" if served == "single_best" else titles[served]
    if served in BASELINES:
        is_pick = served in (*PICKERS, "stack_snapped")
        advice += ", not the personas' pick" if is_pick else ", not per-row selection"
    advice = f"On this table, use {advice}" + ", as select.serve asks" * decision.is_forced
    if decision.overruled:
        advice += f" (the test rows overruled {titles[decision.overruled]})"
    return advice


def judge(
    decision: Decision, totals: Totals, single_best: str, task: Task, blocks: str, is_priced: bool
) -> Verdict:
    """Give the verdict on `totals`, which have the selector `estimate` and include any prices.

    `blocks` is the word for what they are summed by.
    """
    served, (loss, thing) = decision.serves, task.words
    titles, advice = _titles(single_best, task), advice_on(decision, single_best, task)
    loss += " and cost" * is_priced

    if not totals.can_tell:
        return Verdict(
            "cannot tell",
            f"{advice}, but the data cannot tell whether anything beats the best single {thing}: "
            f"the test rows fall into too few {blocks}s ({len(totals.sizes)}).",
        )

    plain = [name for name in PLAIN if name in totals.means]
    if better := contradicting("estimate", decision.losses or plain, totals):
        return Verdict(
            "contradicted",
            f"{advice}, but the test rows contradict that: there {titles[better]} does better "
            f"beyond the noise, by {totals.lead(better, 'estimate').share:.1%}.",
            None if better in plain else better,
        )
    if served in plain:
        reason = (
            "nothing beats it beyond the noise"
            if served == "single_best"
            else f"no {thing} does better"
        )
        return Verdict("no gain", f"{advice}: {reason}.")
    # The lead that counts is over the strongest thing that a user would fit without this tool.
    if served != "tuned_boosting" and np.isfinite(totals.means.get("tuned_boosting", np.inf)):
        plain = [*plain, "tuned_boosting"]
    if "constant" in plain and not totals.beats("estimate", "constant"):
        return Verdict(
            "unconfirmed",
            f"The model is level with a constant that ignores the columns. {advice}, but the test "
            "rows do not confirm that it beats a constant.",
        )
    if unbeaten := [name for name in plain if not totals.beats("estimate", name)]:
        return Verdict(
            "unconfirmed",
            f"{advice}, but the test rows do not confirm that it beats {titles[unbeaten[0]]}.",
        )
    rival = str(totals.means[plain].idxmin())
    lead = f"its {loss} is {totals.lead('estimate', rival).share:.1%} below that of {titles[rival]}"
    return Verdict("gain", f"{advice}: {lead}.", served)
