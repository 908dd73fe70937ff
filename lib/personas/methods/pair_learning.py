"""Learn a space from the paper's pairs. `paper` does, and so does `route` on errors."""

from contextlib import closing
from typing import Any

import numpy as np

from personas.config import SpaceWeights
from personas.embedding.progress import Checkpoint, Trained
from personas.embedding.training_data import Pack, TrainingData
from personas.methods.method import Method, training_settings
from personas.neighbours.space import Space
from personas.tasks.examples import Examples

TRAINING_DEFAULTS: dict[str, Any] = {"min_steps": 1_500, "learning_rate": 0.006}

_SCALED_ROWS = 100_000


def learn(
    method: Method,
    data: TrainingData,
    pack: Pack,
    validation: np.ndarray,
    checkpoint: Checkpoint | None,
) -> Trained:
    """Train the encoder. `pack` gives each row one input a feature, and then any targets."""
    from personas.embedding.pair_training import Pairs, train_on_pairs  # these import torch
    from personas.embedding.trainer import Runtime, choose_device

    runtime = Runtime(choose_device(method.settings.device), method.settings.seed, checkpoint)
    shards, count = data.pairs(pack)
    with closing(shards):
        pairs = Pairs(shards, count, validation, columns=data.train.features.shape[1])
        return train_on_pairs(pairs, training_settings(method), runtime)


def scaled(space: Space, weights: SpaceWeights, train: Examples) -> Space:
    """Scale the parts of the embedding, so that their spreads stand as the weights do."""
    features = train.features[:_SCALED_ROWS]
    return space.weighted(weights, space.parts(features, space.expect(features, None)))
