"""Find a model's personas on a sample of the run's rows, and describe them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from personas.features.decoding import Decoder
from personas.model.selector import Selector
from personas.segments.clusters import find_personas
from personas.segments.descriptions import Topic, readable_columns
from personas.spark.frames import collect
from personas.spark.ingest.identity import row_key
from personas.spark.training import samples
from personas.spark.training.holdout_rows import own_keys
from personas.spark.training.training_rows import OnSpark

_PERSONA_ROWS, _WORDED_ROWS = 12_000, 2_000


def with_personas(selector: Selector, data: OnSpark, decoder: Decoder) -> Selector:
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
    """Take the topics from validation rows, which are the only ones whose text a run keeps."""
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
