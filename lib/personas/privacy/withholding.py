"""Mask a stored model's rare values, and drop from an export what serving does not need."""

from dataclasses import replace

import numpy as np

from personas.features.decoding import Decoder
from personas.ingest.levels import FEWEST_SHARING
from personas.model.overlay import Overlay
from personas.model.predictor import Predictor
from personas.neighbours.index import NeighbourIndex
from personas.segments.descriptions import Topic


def without_rare_values(predictor: Predictor, rows: np.ndarray | None = None) -> Predictor:
    """Mask the rare values in a model that stems from an earlier release, which kept them.

    Its answers stay the same. Its counts are gone, so a level stays readable only if five of these
    encoded `rows` share it, which are by default those of its monitor.
    """
    inputs = predictor.inputs
    if inputs.encoding.fewest_sharing >= FEWEST_SHARING:
        return predictor
    overlay, selector = predictor.overlay, (predictor := predictor.as_trained()).selector
    monitor, personas = selector.monitor, selector.personas
    if rows is None and monitor:
        rows = np.vstack([monitor.usual, monitor.features])
    encoding = inputs.encoding.masked(rows)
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
    """Drop the ids, labels and sample rows that only explanations, monitoring and updates need.

    The rows that were withdrawn or corrected go too. The answers stay the same.
    """
    overlay, selector = predictor.overlay, (predictor := predictor.as_trained()).selector
    index, indexed = selector.index, selector.indexed
    lump = (overlay or selector).policy.lump
    if isinstance(overlay, Overlay):
        assert isinstance(index, NeighbourIndex)
        holds = np.isin(np.arange(len(indexed.errors)), overlay.replaced, invert=True)
        index, indexed = index.keeping(holds), indexed[holds]
        late = overlay.indexed.anonymous(overlay.policy.lump)
        overlay = replace(overlay, indexed=late, replaced=np.empty(0, int))
    labels = indexed.labels if selector.scheduler else None  # there they are runtimes
    selector = replace(
        selector,
        monitor=None,
        index=index,
        indexed=replace(indexed.anonymous(lump), labels=labels),
        personas=selector.personas and replace(selector.personas, descriptions=()),
    )
    return replace(predictor, selector=selector, decoder=None, measured=None).with_overlay(overlay)
