"""Judge a router that was learnt from a log, beside the one that wrote the log."""

from dataclasses import replace

import numpy as np
import pandas as pd

from personas import caps
from personas.evaluation import off_policy
from personas.evaluation.verdict import Verdict, advice_on
from personas.model.predictor import Predictor
from personas.tasks.not_run import NotRun
from personas.training import gaps, pricing
from personas.training.context import Context

_ESTIMATED = (
    " The log gives no chances, and the features foretell its choices, so it is not treated as"
    " random. It cannot tell how sure these figures are: give --propensity, or log with --explore."
)


def judge(context: Context, predictor: Predictor, not_run: NotRun) -> tuple[pd.DataFrame, Verdict]:
    """Return the `off_policy.values`, and the verdict on them."""
    rows, selector = gaps.given(context, "test", caps.LOG_ROWS), predictor.selector
    chances = not_run.chances(rows.features, rows.chances)
    log = off_policy.Log(
        rows.results, not_run.guess(rows.features), chances, rows.weight, rows.block
    )
    served = predictor.serve(rows.features, rows.raw)
    picks = np.concatenate([np.asarray(each.source) for each in served])
    single = np.full(len(picks), selector.policy.overall_ranking[0])
    routers = {"estimate": picks, "single_best": single}
    if selector.budgeting:
        offers = selector.offers(rows.features)
        spent = pricing.paid(rows, offers)[np.isfinite(rows.results)].mean()
        routers[off_policy.AT_ITS_COST] = offers.ranking(offers.rate_for(spent))[:, 0]

    found, has_scores = off_policy.values(log, routers), bool(context.settings.data.scores)
    if not_run.is_foretold:
        found[found.filter(regex="_(low|high)$").columns] = np.nan
    names = predictor.pool.names
    advice = advice_on(selector.decision, names[single[0]], selector.space.task)
    text = f"{advice}. {off_policy.beside_the_log(found, 'score' if has_scores else 'cost')}"
    text += _ESTIMATED if not_run.is_foretold else off_policy.blind_spots(log, picks, names)
    low, high = found.loc["estimate", ["above_logged_low", "above_logged_high"]]
    verdict = Verdict("cannot tell" if np.isnan(low) else "unconfirmed", text)
    is_ahead, is_behind = (low > 0, high < 0) if has_scores else (high < 0, low > 0)
    if is_ahead or is_behind:
        verdict = replace(verdict, outcome="gain" if is_ahead else "contradicted")
    return found, verdict
