"""Stage 6: lay the pairs out as a stream, train the Siamese network on it, and fit the anchor."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from personas.config import Settings
from personas.method.packing import bytes_column, from_bytes
from personas.method.pair_rules import KINDS, Limits, block
from personas.method.space import Space, View
from personas.method.tuning import fit_space
from personas.stages import examples
from personas.stages.frames import matrix
from personas.stages.pairs import may_be_paired
from personas.storage.files import Slot
from personas.storage.pair_stream import SHARD_VALUES, PairStream
from personas.storage.scratch import Scratch

log = logging.getLogger(__name__)

_VALIDATION_PAIRS = 10_000


def train(
    errors: DataFrame,
    performance: DataFrame,
    pairs: DataFrame,
    pair_facts: dict[str, Any],
    width: int,
    settings: Settings,
    scratch: Scratch,
    checkpoint: Slot,
) -> tuple[Space, dict[str, Any]]:
    from personas.method.training import Check, choose_device, train_encoder  # not on workers

    device = choose_device(settings.device)
    baseline = examples.baseline(errors)
    known = examples.examples_in(errors, "train", settings.train.max_rows, width)
    tuning = examples.validation_rows(errors, width).tuning
    view = View.fit(settings.method, baseline, known, bool(settings.data.performance))
    targets = view.targets(known[:1]).shape[1]
    if targets:
        held_out = view.held_out(tuning[: 2 * _VALIDATION_PAIRS])
    else:
        limits = Limits(**pair_facts["performance"])
        held_out = _validation_pairs(errors, performance, view, limits, width, settings.seed)

    stream = PairStream(scratch.place(), held_out.shape[2])
    write_stream(pairs, errors.where(may_be_paired(pair_facts, settings.seed)), view, stream)
    resumed = checkpoint.get()
    log.info(f"Training on {device.type}" + (", resuming from its checkpoint" if resumed else ""))

    def on_check(check: Check, state: bytes) -> None:
        checkpoint.put(state)
        log.info(
            f"step {check.step:,}: loss {check.train_loss:.4f}, "
            f"validation {check.validation_loss:.4f}"
        )
        if check.collapsed:
            log.info("The embedding collapsed; going on from the best weights, at a lower rate")

    with closing(stream.blocks()) as blocks:
        encoder, history = train_encoder(
            blocks,
            pair_facts["pairs"],
            held_out,
            targets,
            settings.train,
            device,
            settings.seed,
            resumed,
            on_check,
        )

    if settings.train.anchor and settings.method != "paper":
        log.info(f"Fitting the tree anchor on {len(known):,} rows")
    space, weights = fit_space(view, encoder, known, tuning, settings)
    facts = {"device": device.type, "steps": history[-1].step, "space": weights.model_dump()}
    return space, facts | {"history": list(map(asdict, history))}


def write_stream(pairs: DataFrame, errors: DataFrame, view: View, stream: PairStream) -> None:
    """Join each pair's ends to what the network needs of them. A shard holds all kinds alike."""
    draws_a_shard = max(SHARD_VALUES // (2 * stream.width * len(KINDS)), 1)
    ends = pairs.select(
        F.floor(F.col("draw") / draws_a_shard).alias("shard"),
        "draw",
        "kind",
        F.col("kind").endswith("positive").alias("positive"),
        F.posexplode(F.array("left_id", "right_id")).alias("side", "row_id"),
    )
    # The margins favour rows with extreme errors. This weight undoes that in the row loss.
    weight = 1 / F.count("*").over(Window.partitionBy("row_id"))

    def pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            values = bytes_column(view.ends(examples.to_examples(batch)))
            yield pa.record_batch([batch["row_id"], values], ["row_id", "values"])

    def write(shard: pd.DataFrame) -> pd.DataFrame:
        shard = shard.sort_values(["draw", "kind", "side"])
        values = from_bytes(pa.array(shard["values"]), np.float32)
        extras = shard[["weight", "positive"]].to_numpy(np.float32)
        stream.write_shard(int(shard["shard"].iloc[0]), np.hstack([values, extras]))
        return pd.DataFrame({"ends": [len(shard)]})

    rows = examples.example_columns(examples.in_split(errors, "train"))
    packed = rows.mapInArrow(pack, rows.select("row_id").schema.add("values", "binary"))
    joined = ends.select("*", weight.alias("weight")).join(packed.hint("merge"), "row_id", "inner")
    joined.drop("row_id").groupBy("shard").applyInPandas(write, "ends long").collect()


def _validation_pairs(
    errors: DataFrame, performance: DataFrame, view: View, limits: Limits, width: int, seed: int
) -> np.ndarray:
    """Random validation pairs, positive or negative by the margins of the train pairs."""
    held = examples.in_split(errors, "validation").join(
        performance.select("row_id", "performance"), "row_id", "inner"
    )
    table = examples.sample(examples.example_columns(held, "performance"), _VALIDATION_PAIRS, width)
    ends, vectors = view.ends(examples.to_examples(table)), matrix(table["performance"])
    left, right = np.random.default_rng(seed).integers(len(ends), size=(2, _VALIDATION_PAIRS))
    distance = np.square(vectors[left] - vectors[right]).sum(axis=1)
    positive = limits.holds(distance, close=True)
    used = positive | limits.holds(distance, close=False)
    return block(ends[left[used]], ends[right[used]], positive[used])
