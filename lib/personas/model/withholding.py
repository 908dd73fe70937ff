"""Take out of a model what could single a person out, before it is stored or exported."""

from dataclasses import replace

import numpy as np

from personas.features.decoding import Decoder
from personas.ingest.levels import FEWEST_SHARING
from personas.model.overlay import Overlay
from personas.model.predictor import Predictor
from personas.segments.descriptions import Topic


def without_rare_values(predictor: Predictor) -> Predictor:
    """Mask the rare values in a model that stems from an earlier release, which kept them.

    Its answers stay the same.

    Its counts are gone, so a level stays readable only if the rows of its monitor share it.
    """
    inputs = predictor.inputs
    if inputs.encoding.fewest_sharing >= FEWEST_SHARING:
        return predictor
    overlay, selector = predictor.overlay, (predictor := predictor.as_trained()).selector
    monitor, personas = selector.monitor, selector.personas
    encoding = inputs.encoding.masked(
        np.vstack([monitor.usual, monitor.features]) if monitor else None
    )
    if personas:
        unquoted = (
            replace(each, examples=()) if isinstance(each, Topic) else each
            for each in personas.descriptions
        )
        personas = replace(personas, descriptions=tuple(unquoted))
    return replace(
        predictor,
        inputs=inputs.model_copy(update={"encoding": encoding}),
        selector=replace(
            selector, personas=personas, monitor=monitor and monitor.without_rare_text()
        ),
        decoder=predictor.decoder and Decoder.of(encoding, predictor.decoder.spellings),
    ).with_overlay(overlay)


def only_for_serving(predictor: Predictor) -> Predictor:
    """Drop the ids, labels and sample rows that only explanations, monitoring and updates need."""
    if isinstance(overlay := predictor.overlay, Overlay):
        overlay = replace(overlay, indexed=replace(overlay.indexed, keys=None, labels=None))
    selector = (predictor := without_rare_values(predictor).as_trained()).selector
    labels = selector.indexed.labels if selector.scheduler else None  # there they are runtimes
    selector = replace(
        selector,
        monitor=None,
        indexed=replace(selector.indexed, keys=None, labels=labels),
        personas=selector.personas and replace(selector.personas, descriptions=()),
    )
    return replace(predictor, selector=selector, decoder=None, measured=None).with_overlay(overlay)
