"""Score every selector on the same test rows. Only sums by block reach the driver."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.evaluation import metrics, verdict
from personas.evaluation.off_policy import AT_ITS_COST, LOGGED
from personas.evaluation.ranking import FIGURES as RANKING_FIGURES
from personas.evaluation.tallies import FIGURES, tallies
from personas.model.predictor import Predictor
from personas.planning.plan import remark
from personas.spark.frames import algorithms, as_array, collect, matrix, spread, weight_column
from personas.spark.ranking import ranked
from personas.spark.training import gaps, log_verdict, pricing, samples
from personas.spark.training.context import Context, Facts
from personas.spark.training.persona_table import persona_table
from personas.spark.udfs import map_arrow
from personas.store import model_files, results
from personas.tasks.answers import Answer, Pick, Prediction
from personas.tasks.totals import Totals


def perform(context: Context) -> Facts:
    errors, predictor = context.table("errors"), model_files.load(context.model).as_measured()
    sums, ranking = _measured(context, errors, predictor)
    names = predictor.pool.names
    selector = predictor.selector
    overall = sums.drop(columns="block").groupby("selector", sort=False).sum(min_count=1)
    means = overall.div(overall["weight"], axis=0)
    table = means[["mae"]].join([metrics.compare(Totals.of(sums)), means[["accuracy", "coverage"]]])
    table = table.join([ranking, metrics.earnings(Totals.of(sums.assign(loss=sums["payoff"])))])
    picked = means.filter(like="picks").dropna().drop(index=list(map(selector_name, names)))
    shares = picked.set_axis(pd.Index(names, name="algorithm"), axis=1).stack().rename("share")
    found = persona_table(context, predictor)
    judged = verdict.judge(
        selector.decision,
        Totals.of(sums.assign(loss=sums["charged"]).dropna(subset="loss")),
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
    context.write_table("ranks", _rank_shares(errors))
    context.write_table("personas", found)

    said = {"verdict": judged.text, "outcome": judged.outcome}
    if selector.budgeting:
        frontier, saving = pricing.traced(context, predictor, list(map(selector_name, names)))
        context.write_table("frontier", frontier)
        said["verdict"] += "" if is_log else f" {saving}"
    if plan := context.run.plan:
        said["verdict"] += f" {remark(plan['settings']['time_limit'], plan['left_out'])}"
    kept = said | {"descriptions": found["description"].tolist()}
    context.note(results.keep_verdict(context.run, model_files.version_of(context.model), kept))
    return said | {"personas": len(found), "by_period": _by_period(context, sums)}


def _by_period(context: Context, sums: pd.DataFrame) -> dict[str, dict[str, float]]:
    """With --time, return each period's loss for what is served and for its baselines."""
    if not (starts := context.current["prepare"].get("periods")):
        return {}
    shown = sums[sums["selector"].isin(["estimate", "single_best", "tuned_boosting"])]
    return {
        starts[block - 1]: dict(zip(own["selector"], own["loss"] / own["weight"], strict=True))
        for block, own in shown.groupby("block")
    }


def _measured(
    context: Context, errors: DataFrame, predictor: Predictor
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the sums by selector and block, and how well each selector ranks the positives."""
    model, baselines, names = context.model, context.table("rivals"), predictor.pool.names
    rules, task = context.method.neighbour_rules(predictor.selector.space), context.method.task
    given, singles = baselines.drop("row_id").columns, list(map(selector_name, names))
    figures = [*FIGURES, *(f"picks{position}" for position in range(len(names)))]

    def tally(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in map(pa.table, batches):
            answers = {name: _answer(table[name], names) for name in given}
            known = samples.to_examples(table, task)
            for part in tallies(
                model_files.load(model).as_measured().selector, known, answers, rules, singles
            ):
                yield pa.RecordBatch.from_pandas(part, preserve_index=False)

    test = samples.example_columns(samples.in_split(errors, "test"))
    rows = spread(test.join(baselines, "row_id", "inner"), "row_id")
    numbers = ", ".join(f"{name} double" for name in figures)
    keys = "block long, score double, is_positive boolean"
    parts = map_arrow(rows, tally, f"{keys}, {numbers}, selector string, order long")
    ranking = pd.DataFrame(columns=RANKING_FIGURES, dtype=float)
    if predictor.stakes.positive is not None:
        ranking = ranked(parts := context.scratch.stash(parts), ["selector"])
    summed = parts.groupBy("order", "selector", "block").agg(*(F.sum(c).alias(c) for c in figures))
    sums = collect(summed).to_pandas().sort_values(["order", "block"]).drop(columns="order")
    return sums, ranking


def _answer(column: pa.ChunkedArray, names: list[str]) -> Answer:
    """A baseline's column names algorithms where it picks, and else holds its predictions."""
    if pa.types.is_string(column.type):
        return Pick(pd.Index(names).get_indexer(column.to_pandas()))
    return Prediction(matrix(column) if pa.types.is_list(column.type) else column.to_numpy())


def selector_name(algorithm: str) -> str:
    """A user's algorithm may be called `blend`."""
    own = {
        "personas",
        "blend",
        "estimate",
        "by_persona",
        "schedule",
        "single_best",
        "constant",
        "oracle",
        LOGGED,
        AT_ITS_COST,
    }
    is_taken = algorithm in own | set(verdict.BASELINES) or re.fullmatch(r"[a-z_]+_k\d+", algorithm)
    return f"{algorithm} (algorithm)" if is_taken else algorithm


def _rank_shares(errors: DataFrame) -> pd.DataFrame:
    """Return how often each algorithm comes first, second and so on.

    Ties share the better place.
    """
    names = algorithms(errors)
    every = as_array("errors", names)
    each = F.explode(F.map_from_arrays(F.array(*map(F.lit, names)), every))
    rows = samples.in_split(errors, "test").select(
        every.alias("every"),
        each.alias("algorithm", "error"),
        weight_column(errors).alias("weight"),
    )
    rank = F.size(F.filter("every", lambda other: other < F.col("error"))) + 1
    sums = rows.groupBy("algorithm", rank.alias("rank")).agg(F.sum("weight").alias("share"))
    table = collect(sums).to_pandas().sort_values(["algorithm", "rank"])
    return table.assign(share=table["share"] * len(names) / table["share"].sum())
