"""Embed the train rows on Spark, index them, and settle how neighbours decide."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.errors import SettingsError
from personas.features import names
from personas.selection.predictor import Predictor
from personas.selection.rules import IndexedRows
from personas.selection.selector import Selector
from personas.selection.space import Space
from personas.spark import samples
from personas.spark.context import Context, Facts
from personas.spark.frames import algorithms, array_column, collect, id_key, lowest, matrix, uniform
from personas.spark.training_rows import OnSpark
from personas.store import model_files, publishing
from personas.store.shared import Shared

log = logging.getLogger(__name__)

_ARRAYS = ("embedding", "errors", "leftover")
_PERSONA_ROWS = 10_000


def perform(context: Context) -> Facts:
    run, data, inputs = context.run, context.settings.data, context.inputs
    embeddings = context.write_table(
        "embeddings", embed(context.table("errors"), run.part("space"))
    )
    selector, facts = _build_selector(context, embeddings)
    if not selector.space.task.has_predictions:  # new rows come without costs
        inputs = inputs.model_copy(update={"raw": ()})
    predictor = Predictor(inputs, run.part("pool").get(), selector)
    holdout = run.part("holdout").get()
    missed = holdout.errors(predictor)
    described = {
        "origin": context.origin,
        "target": names.normalise(data.label or ("-costs" if data.costs else "-scores")),
        "validation_error": missed.mean(),
        "index": facts,
        "settings": context.settings.model_dump(mode="json"),
    }
    learnt = context.table("rows").where(F.col("split").isin("pool", "train"))
    keys = collect(lowest(learnt.select(id_key().alias("key")), model_files.LEARNT_KEYS, "key"))
    version = model_files.save(run.models, predictor, keys["key"].to_numpy(), described)
    for file in model_files.all_files(model_files.manifest(run.models, version)):
        context.note(file)
    outcome = publishing.publish_unless_worse(run, version, holdout, missed)
    return {"model": version, "fell_back": selector.policy.pick is None, **outcome, **facts}


def embed(errors: DataFrame, space: Shared[Space]) -> DataFrame:
    def place(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            columns = map(array_column, space.get().entries(samples.to_examples(batch)))
            yield pa.record_batch([batch["row_id"], *columns], ["row_id", *_ARRAYS])

    rows = samples.example_columns(samples.in_split(errors, "train"))
    id_type = errors.schema["row_id"].dataType.simpleString()
    arrays = ", ".join(f"{name} array<float>" for name in _ARRAYS)
    return rows.mapInArrow(place, f"row_id {id_type}, {arrays}")


def _build_selector(context: Context, embeddings: DataFrame) -> tuple[Selector, Facts]:
    settings, data, space = context.settings, OnSpark(context), context.run.part("space").get()
    algorithm_names = algorithms(data.errors)
    costs = settings.select.costs or context.current["fit"]["microseconds"]
    if unpriced := set(algorithm_names) - set(costs):
        raise SettingsError(f"select.costs lacks {', '.join(sorted(unpriced))}; give all or none")

    ticket = uniform(F.col("row_id").cast("string"), salt="index").alias("ticket")
    is_kept = F.col("ticket") < settings.index.max_rows / context.rows_in("train")
    table = collect(embeddings.select(ticket, id_key().alias("key"), *_ARRAYS).where(is_kept))
    order = np.argsort(table["ticket"].to_numpy())[: settings.index.max_rows]
    vectors, errors, leftover = (matrix(table[name])[order] for name in _ARRAYS)
    indexed = IndexedRows(errors, leftover, table["key"].to_numpy()[order])
    del table

    prices = np.array([costs[name] for name in algorithm_names])
    watched = context.inputs.encoding.blocks.numbers
    selector, facts = context.method.fit_selector(
        data, space, vectors, indexed, prices, watched, data.sample(_PERSONA_ROWS)
    )
    log.info("Indexed {rows:,} rows on {device} ({kind}); recall {recall:.3f}".format(**facts))
    fallback = algorithm_names[selector.policy.standing[0]]
    if pick := selector.policy.pick:
        log.info(f"Picking by {pick.rule} among {pick.k} neighbours")
    else:
        log.warning(
            "Validation shows no gain beyond its noise, so every row falls back to the "
            f"single best model, {fallback}"
        )
    if context.method.sees_predictions and selector.policy.blend is None:
        log.warning(f"The blend shows no gain beyond its noise, so it is {fallback}")
    return selector, facts
