"""Find a model's personas on a sample of the run's rows, and describe them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from personas import caps
from personas.ensemble.weights import ensemble_weights
from personas.features.decoding import Decoder
from personas.ingest import ids
from personas.model.selector import Selector
from personas.segments.clusters import find_personas
from personas.segments.descriptions import Topic, large_categories, readable_columns
from personas.segments.personas import Personas
from personas.tasks.examples import Examples
from personas.training.training_rows import RunData

_LEAST_SHARE = 0.1  # of the ensemble, from which a built-in member is worth speaking of


def with_personas(selector: Selector, data: RunData, decoder: Decoder) -> Selector:
    settings, train = data.context.settings, data.sample(caps.PERSONA_ROWS)
    held, pool = data.validation.examples, data.context.run.part("pool").get()
    wanted = ~np.isin(pool.names, settings.built_in) | (pool.shares >= _LEAST_SHARE)
    personas = find_personas(
        selector,
        train,
        held,
        readable_columns(decoder),
        wanted,
        settings.seed,
        large_categories(decoder),
    )
    if selector.space.inputs.sees_predictions:
        rows = train.joined(held[: caps.PERSONA_ROWS])
        personas = replace(personas, weights=_weights(personas, selector, rows))
    personas = personas.described(train, selector.space, decoder)
    if decoder.encoding.texts and personas.from_features is None and len(personas.best) > 1:
        personas = replace(
            personas, descriptions=_topics(replace(selector, personas=personas), data, decoder)
        )
    return replace(selector, personas=personas)


def _weights(personas: Personas, selector: Selector, rows: Examples) -> np.ndarray:
    """Weigh the usable members anew on each persona's rows, as shares of 1."""
    space, usable = selector.space, list(personas.usable)
    persona = personas.of(rows.features, space.place(rows.features, rows.predictions).embedding)
    weights = np.zeros((len(personas.best), rows.errors.shape[1]))
    rows = replace(rows, predictions=rows.predictions[:, usable])
    for each in np.unique(persona):
        weights[each, usable] = ensemble_weights(rows[persona == each], None, space.task)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True).clip(1e-12))


def _topics(selector: Selector, data: RunData, decoder: Decoder) -> tuple[Topic, ...]:
    """Take the topics from validation rows, which are the only ones whose text a run keeps."""
    assert selector.personas
    holdout, text = data.context.run.part("holdout").get(), decoder.encoding.texts[0]
    places = pd.Index(holdout.keys_for(data.context.inputs))
    are_numbers = data.context.inputs.ids_are_numbers
    wanted, held = places[: caps.TOPIC_ROWS].to_numpy(), data.context.table("errors", "validation")
    keyed = held.with_text("row_id", "row_id").add(
        lambda batch: {"key": ids.row_keys(batch["row_id"], are_numbers)}
    )
    table = keyed.filter(lambda batch: np.isin(batch["key"], wanted)).collect().sort_by("key")
    rows = data.task.examples_in(table)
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
