"""Learn the space of a large table, in which a row's neighbours are found among all rows."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from personas import gpu
from personas.config import Training
from personas.embedding.encoder import Binning
from personas.embedding.progress import Checkpoint, Trained
from personas.embedding.training_data import TrainingData
from personas.features.blocks import Blocks
from personas.features.categories import find_categories
from personas.methods import neighbour_learning
from personas.methods.method import Learnt, Method, training_settings
from personas.neighbours.space import Space
from personas.tasks.examples import Examples
from personas.tasks.losses import Loss

log = logging.getLogger(__name__)

Target = Callable[[Examples], np.ndarray]  # what a train row's neighbours should foretell

_NAME = "real neighbours"
_ROWS_A_BIN = 2_000  # finer curves than the network's would only add noise to the distances
_ROWS_A_STEP, _FEWEST_STEPS, _MOST_STEPS = 3_000, 300, 700
_WATCHED_ROWS = 2_048
_CHUNK_ROWS = 100_000


def learns_from_all_rows(method: Method, data: TrainingData) -> bool:
    return data.large is not None and neighbour_learning.space_weights(method).learnt > 0


def training_on(method: Method, rows: int, has_gpu: bool = False) -> Training:
    """Return the settings of training. Unless the user set the steps, they grow with the table."""
    steps = int(np.clip(rows // _ROWS_A_STEP, _FEWEST_STEPS, _MOST_STEPS))
    steps = method.settings.train.min_steps or steps * (gpu.EFFORT if has_gpu else 1)
    return training_settings(method).model_copy(update={"min_steps": steps})


def learn_space(
    method: Method,
    data: TrainingData,
    space: Space,
    target: Target,
    checkpoint: Checkpoint | None,
    loss: Loss | None = None,
) -> Learnt:
    """Give an untrained space an encoder for the target, under this loss or the run's."""
    assert data.large
    sample, width = neighbour_learning.sample_of(data), data.train.features.shape[1]
    pack = partial(_pack, target, space.label_centre, float(sample.weight.mean()))
    packed = data.all_rows(pack)
    features, label = packed[:, :width], packed[:, width] + space.label_centre

    unseen = tuple(sorted({*data.large.unused, *data.hidden}))
    if method.settings.data.time:
        also = {
            *unseen,
            *neighbour_learning.slow_columns(sample.features, sample.block),
        }
        unseen = tuple(sorted(also)) if len(also) < width else unseen
    blocks = _without(data.large.blocks, unseen)
    found = find_categories(features, label, blocks, method.settings.has_classes, has_pairs=False)
    binning = Binning.fine(sample.features, len(packed) / _ROWS_A_BIN, found)
    trained = data.encoders.get(_NAME) or _trained(
        method,
        packed,
        pack(data.tuning[:_WATCHED_ROWS]),
        binning,
        unseen,
        checkpoint,
        loss or method.task.loss,
    )
    inputs = replace(space.inputs, binning=binning)
    space = replace(space, inputs=inputs, encoder=trained.encoder, weighs_by_distance=True)
    parts = space.parts(
        sample.features, space.expect(sample.features, sample.predictions, sample.fold)
    )
    weights = neighbour_learning.space_weights(method)
    facts = {"trained_on": _NAME, "space": weights.model_dump(), "rows": len(packed)}
    return space.weighted(weights, parts), facts | trained.facts()


def _trained(
    method: Method,
    train: np.ndarray,
    watched: np.ndarray,
    binning: Binning,
    unseen: tuple[int, ...],
    checkpoint: Checkpoint | None,
    loss: Loss,
) -> Trained:
    from personas.embedding.losses import scoring_rule  # these import torch
    from personas.embedding.real_neighbours import AllRows, train_on_real_neighbours
    from personas.embedding.trainer import Runtime, choose_device

    log.info(f"The encoder learns from neighbours among {len(train):,} rows")
    width, settings = len(binning.edges), method.settings
    chunks = [*np.array_split(train, math.ceil(len(train) / _CHUNK_ROWS)), watched]
    inputs = np.vstack([binning.transform(each[:, :width]) for each in chunks])
    target, weight = (np.r_[train[:, at], watched[:, at]] for at in (-3, -2))
    rows = AllRows(inputs, target, weight, train[:, -1], binning, scoring_rule(loss), unseen)
    runtime = Runtime(choose_device(settings.device), settings.seed, checkpoint)
    training = training_on(method, len(train), has_gpu=runtime.device.type == "cuda")
    return train_on_real_neighbours(rows, training, runtime)


def _pack(target: Target, centre: float, mean_weight: float, rows: Examples) -> np.ndarray:
    parts = rows.features, rows.label - centre, target(rows), rows.weight / mean_weight, rows.block
    return np.column_stack(parts).astype(np.float32)


def _without(blocks: Blocks, unseen: tuple[int, ...]) -> Blocks:
    numbers = tuple(at for at in blocks.numbers if at not in unseen)
    levels = {at: count for at, count in blocks.categories.items() if at not in unseen}
    return replace(blocks, numbers=numbers, categories=levels)
