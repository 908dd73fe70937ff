"""Embed the train rows on Spark, index them, and settle how neighbours decide."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.errors import SettingsError
from personas.features.decoding import Decoder
from personas.filesystem import files
from personas.methods.fitting import fit_selector
from personas.model.predictor import Predictor
from personas.model.selector import Selector
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.novelty import Novelty
from personas.neighbours.space import Space
from personas.segments.clusters import find_personas
from personas.segments.descriptions import Topic, readable_columns
from personas.spark.frames import algorithms, array_column, collect, matrix, uniform
from personas.spark.ingest.identity import row_key
from personas.spark.monitoring import drift, late_table, signatures
from personas.spark.training import pricing, samples
from personas.spark.training.context import Context, Facts
from personas.spark.training.holdout_rows import own_keys
from personas.spark.training.succession import Successor
from personas.spark.training.training_rows import OnSpark
from personas.spark.udfs import map_arrow
from personas.store import model_files, publishing
from personas.store.shared import Shared

log = logging.getLogger(__name__)

_ARRAYS = ("embedding", "errors", "residual")
_PERSONA_ROWS, _WORDED_ROWS = 12_000, 2_000


def perform(context: Context) -> Facts:
    run, settings, inputs, data = context.run, context.settings, context.inputs, OnSpark(context)
    embeddings = context.write_table("embeddings", embed(data.errors, run.part("space")))
    prices, decoder = _prices(context, algorithms(data.errors)), run.part("decoder").get()
    selector, facts = _build_selector(data, embeddings, np.array(list(prices.values())))
    if not data.task.has_predictions:  # new rows come without costs
        inputs = inputs.model_copy(update={"raw": ()})
        selector = pricing.with_budgeting(selector, context)
    monitor = drift.monitor_for(context.table("rows"), inputs, context.rows_in)
    if not data.task.has_predictions:
        monitor = monitor.with_errors(data.validation.examples)
    selector = replace(_with_personas(selector, data, decoder), monitor=monitor)
    trained = Predictor(inputs, run.part("pool").get(), selector, decoder)

    target = settings.data.label or ("-scores" if settings.data.scores else "-costs")
    target, stamp = late_table.target_of(target, settings.has_classes), late_table.version(run)
    penalties = {name: settings.select.cost_weight * price for name, price in prices.items()}
    table = late_table.LateTable(context.spark, run, target, inputs.id).read()
    successor = Successor(context, trained, run.part("holdout").get(), penalties, table)
    described = {
        "origin": files.stamp([context.origin, stamp]) if stamp else context.origin,
        "target": target,
        "loss": settings.loss or "absolute",
        "validation_error": successor.holdout.mean(successor.losses),
        "index": facts,
        "settings": settings.model_dump(mode="json"),
        "late_labels": stamp,
    }
    predictor = successor.late.added_to(trained, settings) if successor.late else trained
    count = sum(context.current["prepare"]["splits"].values())
    seen = signatures.seen_in(context.table("rows"), context.inputs, count)
    version = model_files.save(run.models, predictor, seen, described)
    for file in model_files.all_files(model_files.manifest(run.models, version)):
        context.note(file)
    outcome = publishing.publish_unless_worse(run, version, successor.compare)
    decided = {"serves": selector.decision.serves, "validation_losses": selector.decision.losses}
    return {
        "model": version,
        "fell_back": selector.policy.pick is None,
        **decided,
        **outcome,
        **facts,
    }


def embed(errors: DataFrame, space: Shared[Space]) -> DataFrame:
    def place(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            *arrays, _ = space.get().entries(samples.to_examples(batch, space.get().task))
            columns = [batch["row_id"], *map(array_column, arrays), batch["weight"], batch["label"]]
            yield pa.record_batch(columns, ["row_id", *_ARRAYS, "weight", "label"])

    rows = samples.example_columns(samples.in_split(errors, "train"))
    id_type = errors.schema["row_id"].dataType.simpleString()
    arrays = ", ".join(f"{name} array<float>" for name in _ARRAYS)
    return map_arrow(rows, place, f"row_id {id_type}, {arrays}, weight double, label double")


def _prices(context: Context, pool: list[str]) -> dict[str, float]:
    costs = context.settings.select.costs or context.current["fit"]["microseconds"]
    if unpriced := set(pool) - set(costs):
        raise SettingsError(f"select.costs lacks {', '.join(sorted(unpriced))}; give all or none")
    return {name: costs[name] for name in pool}


def _build_selector(
    data: OnSpark, embeddings: DataFrame, prices: np.ndarray
) -> tuple[Selector, Facts]:
    context, run, most = data.context, data.context.run, data.context.settings.index.max_rows
    ticket = uniform(F.col("row_id").cast("string"), salt="index").alias("ticket")
    is_kept = F.col("ticket") < most / context.rows_in("train")
    table = collect(
        embeddings.select(
            ticket, row_key(context.inputs).alias("key"), "weight", "label", *_ARRAYS
        ).where(is_kept)
    )
    order = np.argsort(table["ticket"].to_numpy())[:most]
    vectors, errors, residual = (matrix(table[name])[order] for name in _ARRAYS)
    weight = table["weight"].to_numpy()[order] if context.settings.data.weight else None
    indexed = IndexedRows(
        errors, residual, weight, *(table[name].to_numpy()[order] for name in ("key", "label"))
    )
    del table

    baselines = run.part("rivals").get() if run.has_part("rivals") else {}  # format 2 kept none
    encoding = context.inputs.encoding
    novelty = Novelty(watched=encoding.blocks.numbers, text_lengths=encoding.text_lengths)
    selector, facts = fit_selector(
        context.method, data, run.part("space").get(), vectors, indexed, prices, novelty, baselines
    )
    log.info("Indexed {rows:,} rows for {device} ({kind}); recall {recall:.3f}".format(**facts))
    fallback = algorithms(data.errors)[selector.policy.overall_ranking[0]]
    if pick := selector.policy.pick:
        log.info(f"Picking by {pick.rule} among {pick.k} neighbours")
    else:
        log.warning(
            "Validation shows no gain beyond its noise, so every row falls back to the "
            f"single best model, {fallback}"
        )
    if context.method.sees_predictions and selector.policy.blend is None:
        log.warning(f"The blend shows no gain beyond its noise, so it is {fallback}")
    log.info(f"estimate serves {selector.decision.serves}")
    return selector, facts


def _with_personas(selector: Selector, data: OnSpark, decoder: Decoder) -> Selector:
    settings, train = data.context.settings, data.sample(_PERSONA_ROWS)
    personas = find_personas(
        selector, train, data.validation.examples, readable_columns(decoder), settings.seed
    )
    personas = personas.described(train, selector.space, decoder)
    if decoder.encoding.texts and personas.from_features is None and len(personas.best) > 1:
        personas = replace(
            personas, descriptions=_topics(replace(selector, personas=personas), data, decoder)
        )
    return replace(selector, personas=personas)


def _topics(selector: Selector, data: OnSpark, decoder: Decoder) -> tuple[Topic, ...]:
    """From validation rows, which are the only ones whose text a run keeps."""
    assert selector.personas
    holdout, text = data.context.run.part("holdout").get(), decoder.encoding.texts[0]
    context = data.context
    held = samples.example_columns(
        samples.in_split(data.errors, "validation"), row_key(context.inputs).alias("key")
    )
    places = pd.Index(own_keys(holdout, context.inputs, context.spark, context.scratch))
    table = collect(held.where(F.col("key").isin(places[:_WORDED_ROWS].tolist())).orderBy("key"))
    rows = samples.to_examples(table, data.task)
    written = (
        pd.Series(holdout.parsed[f"category {text.column.title}"].to_pylist(), places)
        .groupby(level=0)
        .first()
    )
    texts = written.reindex(table["key"].to_numpy()).fillna("").tolist()
    persona = selector.decide(rows.features, rows.predictions).persona
    return tuple(
        Topic.of(
            text, texts, np.equal(np.asarray(persona), at), data.context.settings.text.examples
        )
        for at in range(len(selector.personas.best))
    )
