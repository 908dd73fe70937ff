"""Compare the selectors on the test rows, describe the personas, and give the verdict."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.stats import rankdata

from personas.engine import Table
from personas.evaluation import metrics, verdict
from personas.features.rows import by_algorithm, weight_of
from personas.model.predictor import Predictor
from personas.planning.plan import remark
from personas.store import model_files, results
from personas.tasks.splits import period_start
from personas.tasks.totals import Totals
from personas.training import gaps, log_verdict, pricing
from personas.training.context import Context, Facts
from personas.training.measuring import Measurements, selector_name
from personas.training.persona_table import persona_table


def perform(context: Context) -> Facts:
    predictor = model_files.load(context.model).as_measured()
    names, selector = predictor.pool.names, predictor.selector
    measured = Measurements.of(context, selector)
    sums, ranking = measured.sums, measured.ranking
    overall = sums.drop(columns="block").groupby("selector", sort=False).sum(min_count=1)
    means = overall.div(overall["weight"], axis=0)
    table = means[["mae"]].join([metrics.compare(Totals.of(sums)), means[["accuracy", "coverage"]]])
    table = table.join([ranking, metrics.earnings(Totals.of(sums.assign(loss=sums["payoff"])))])
    totals = overall.reindex(columns=["estimated", "label"])
    table["balance"] = totals["estimated"] / totals["label"].where(totals["label"] != 0)
    picked = means.filter(like="picks").dropna().drop(index=list(map(selector_name, names)))
    shares = picked.set_axis(pd.Index(names, name="algorithm"), axis=1).stack().rename("share")
    found = persona_table(context, predictor)
    judged = verdict.judge(
        selector.decision,
        measured.charged,
        names[selector.policy.overall_ranking[0]],
        selector.space.task,
        context.current["prepare"]["resampled_by"],
        is_priced=any(selector.policy.penalties),
    )
    if is_log := (not_run := gaps.stored(context)) is not None and not_run.is_log:
        values, judged = log_verdict.judge(context, predictor, not_run)
        # A few rows that count many times over make the usual intervals far too narrow.
        for each in (table, found):
            each[each.filter(regex="_(low|high)$").columns] = np.nan
        table, found = pd.concat([table, values], axis=1), found.assign(confident=False)
    context.write_table("metrics", table.rename_axis("selector").reset_index())
    context.write_table("pick_shares", shares.reset_index())
    context.write_table("ranks", _rank_shares(context.table("errors", "test"), names))
    context.write_table("personas", found)

    said = {"verdict": judged.text, "outcome": judged.outcome}
    said["verdict"] += _caveat_on_time(context, predictor)
    if selector.budgeting:
        frontier, saving = pricing.traced(context, predictor, list(map(selector_name, names)))
        context.write_table("frontier", frontier)
        said["verdict"] += "" if is_log else f" {saving}"
    if plan := context.run.plan:
        said["verdict"] += f" {remark(plan['settings']['time_limit'], plan['left_out'])}"
    kept = said | {"descriptions": found["description"].tolist()}
    context.note(results.keep_verdict(context.run, model_files.version_of(context.model), kept))
    return said | {"personas": len(found), "by_period": _by_period(context, sums)}


def _caveat_on_time(context: Context, predictor: Predictor) -> str:
    """Say what the test rows cannot tell about later rows, if that needs saying."""
    if few := context.current["prepare"].get("few_test_periods"):
        return (
            f" The test rows span only {few} period{'s' * (few > 1)}, so these figures do not show "
            "how much the results vary from one period to the next."
        )
    if context.settings.data.time or not (horizon := predictor.selector.policy.horizon):
        return ""
    name = predictor.inputs.encoding.features[horizon.position].column.name
    return (
        f" The model leans on the date {name!r}, so these figures are for filling gaps among the "
        "known dates, and will not hold for later rows: to predict those, give it as --time."
    )


def _by_period(context: Context, sums: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Return each period's loss for what is served and for its baselines, under --time."""
    if not (starts := context.current["prepare"].get("periods")):
        return {}
    shown = sums[sums["selector"].isin(["estimate", "single_best", "tuned_boosting"])]
    period = [period_start(block, starts) for block in shown["block"]]
    totals = shown.assign(period=period).groupby(["period", "selector"], sort=False).sum()
    means = (totals["loss"] / totals["weight"]).unstack().to_dict("index")
    return {start: means[start] for start in starts if start in means}


def _rank_shares(test: Table, names: list[str]) -> pd.DataFrame:
    """Return how often each algorithm comes first, second and so on. A tie gets the better."""

    def ranked(batch: pa.Table) -> pd.DataFrame:
        ranks = pd.DataFrame(rankdata(by_algorithm(batch["errors"]), "min", axis=1), columns=names)
        every = (
            ranks.set_axis(weight_of(batch)).rename_axis("share").rename_axis("algorithm", axis=1)
        )
        return every.stack().rename("rank").reset_index().groupby(keys, as_index=False).sum()

    keys, types = ["algorithm", "rank"], {"algorithm": pa.string(), "rank": pa.int32()}
    parts = test.only("errors", "weight").map(ranked, types | {"share": pa.float64()})
    table = parts.sums_by(keys, ["share"])
    return table.assign(share=table["share"] * len(names) / table["share"].sum())
