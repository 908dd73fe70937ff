"""Score every selector on the same test rows. Only sums by block reach the driver."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.analysis import metrics
from personas.selection.predictor import Predictor
from personas.selection.rules import NeighbourRule
from personas.spark import samples
from personas.spark.context import Context, Facts
from personas.spark.frames import algorithms, as_array, collect, spread
from personas.spark.persona_table import persona_table
from personas.store import model_files
from personas.tasks.examples import Examples
from personas.tasks.losses import Loss
from personas.tasks.task import INTERVAL

_OWN_SELECTORS = {"personas", "blend", "by_persona", "single_best", "oracle", *metrics.RIVALS}


def perform(context: Context) -> Facts:
    errors, selections, rivals = map(context.table, ("errors", "selections", "rivals"))
    model, task = context.model, context.method.task
    predictor = model_files.load(model)
    rules = context.method.neighbour_rules(predictor.selector.space)
    names = algorithms(errors)
    interval = [name for name in INTERVAL if name in selections.columns]
    chosen = selections.select("row_id", F.col("algorithm").alias("personas"), "persona", *interval)
    test = samples.example_columns(samples.in_split(errors, "test"))
    rows = spread(test.join(chosen, "row_id", "inner").join(rivals, "row_id", "inner"), "row_id")
    given = ["personas", *interval[:1], *rivals.drop("row_id").columns]
    picks = [f"picks{position}" for position in range(len(names))]
    sums = ["rows", "error", "hits", "covered", *picks]

    def tally(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            known = samples.to_examples(batch)
            columns = batch.select([*given, *interval[1:], "persona", "block"]).to_pandas()
            answers = {name: _answer(columns[name], names) for name in given}
            persona = columns["persona"].to_numpy()
            answers |= _other_answers(model_files.load(model), known, persona, rules)
            for order, (selector, answer) in enumerate(answers.items()):
                outcome = _outcome(answer, known, picks, task.loss).reindex(columns=sums)
                if selector == "blend":
                    inside = (columns["lower"] <= known.label) & (known.label <= columns["upper"])
                    outcome["covered"] = inside
                by_block = outcome.astype(float).groupby(columns["block"]).sum(min_count=1)
                by_block = by_block.reset_index().astype({"block": "int32"})
                labelled = by_block.assign(selector=selector, order=float(order))
                yield pa.RecordBatch.from_pandas(labelled, preserve_index=False)

    numbers = ", ".join(f"{name} double" for name in sums)
    tallies = rows.mapInArrow(tally, f"block int, {numbers}, selector string, order double")
    summed = tallies.groupBy("order", "selector", "block").agg(*(F.sum(c).alias(c) for c in sums))
    totals = collect(summed).to_pandas().sort_values(["order", "block"])

    overall = totals.groupby("selector", sort=False)[sums].sum(min_count=1)
    shares = overall.div(overall["rows"], axis=0)
    table = metrics.compare(totals, context.settings.seed)
    table["coverage"] = table["selector"].map(shares["covered"])
    picked = (
        shares[picks].dropna().drop(index=list(map(selector_name, names))).set_axis(names, axis=1)
    )
    found = persona_table(errors, selections, predictor, context.run.part("decoder").get())
    context.write_table("metrics", table)
    context.write_table(
        "pick_shares", picked.rename_axis(columns="algorithm").stack().rename("share").reset_index()
    )
    context.write_table("ranks", _rank_shares(errors))
    context.write_table("personas", found)
    verdict = metrics.verdict(table, names[predictor.selector.space.baseline.best], task)
    return {"verdict": verdict, "personas": len(found)}


def selector_name(algorithm: str) -> str:
    """A user's algorithm may be called `blend`."""
    is_taken = algorithm in _OWN_SELECTORS or re.fullmatch(r"[a-z_]+_k\d+", algorithm)
    return f"{algorithm} (algorithm)" if is_taken else algorithm


def _rank_shares(errors: DataFrame) -> pd.DataFrame:
    """How often each regressor comes first, second and so on. Ties share the better place."""
    names = algorithms(errors)
    every = as_array("errors", names)
    each = F.explode(F.map_from_arrays(F.array(*map(F.lit, names)), every))
    rows = samples.in_split(errors, "test").select(
        every.alias("every"), each.alias("algorithm", "error")
    )
    rank = F.size(F.filter("every", lambda other: other < F.col("error"))) + 1
    counts = collect(rows.groupBy("algorithm", rank.alias("rank")).count()).to_pandas()
    counts["share"] = counts.pop("count").pipe(lambda count: count * len(names) / count.sum())
    return counts.sort_values(["algorithm", "rank"])


def _answer(column: pd.Series, names: list[str]) -> np.ndarray:
    """Positions in the pool where a selector picks, and values where it is free."""
    is_pick = column.dtype.kind != "f"
    return pd.Index(names).get_indexer(column) if is_pick else column.to_numpy()


def _other_answers(
    predictor: Predictor, known: Examples, persona: np.ndarray, options: list[NeighbourRule]
) -> dict[str, np.ndarray]:
    selector = predictor.selector
    assert selector.personas
    picks = np.hstack(
        [
            [near.pick(rule, selector.policy) for rule in options]
            for near in selector.look_up(known.features, known.predictions)
        ]
    )
    singles = map(selector_name, predictor.pool.names)
    return {
        "single_best": np.full(len(known), selector.space.baseline.best),
        "oracle": known.errors.argmin(axis=1),
        "by_persona": selector.personas.best[persona],
        **{rule.name: pick for rule, pick in zip(options, picks, strict=True)},
        **{name: np.full(len(known), at) for at, name in enumerate(singles)},
    }


def _outcome(answer: np.ndarray, known: Examples, picks: list[str], loss: Loss) -> pd.DataFrame:
    if answer.dtype.kind == "f":
        return pd.DataFrame({"rows": 1, "error": loss(known.label, answer)})
    errors = known.errors
    error = errors[np.arange(len(errors)), answer]
    picked = {name: answer == position for position, name in enumerate(picks)}
    return pd.DataFrame({"rows": 1, "error": error, "hits": error == errors.min(axis=1), **picked})
