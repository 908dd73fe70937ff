"""Train the Siamese network on a stream of pairs, as Tyrrell et al. (2020) do."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from personas.config import Training
from personas.embedding.batches import PairBatch
from personas.embedding.losses import contrastive, residual_loss
from personas.embedding.network import Network
from personas.embedding.progress import Trained
from personas.embedding.trainer import Learner, Objective, Runtime, train

_SMALL_BATCH, _LARGE_BATCH = 256, 2_048
_ROUNDS = 12


@dataclass(frozen=True)
class Pairs:
    """Hold pairs to train on. The shards and the validation pairs are each a packed `PairBatch`."""

    shards: Iterable[np.ndarray]  # they must not run out
    count: int  # of different pairs
    validation: np.ndarray
    columns: int  # the number of inputs


class PairObjective(Objective):
    """Learn by the contrastive loss. Where rows have targets, a linear head also predicts those."""

    network: Network

    def __init__(self, validation: Tensor, columns: int, settings: Training) -> None:
        super().__init__()
        self.validation, self.columns = PairBatch.of(validation, columns), columns
        targets = self.validation.targets.shape[-1]
        self.network, self.settings = Network(columns, settings.layers, targets), settings
        if not targets:  # as published
            self.weight_decay = 0

    def forward(self, packed: Tensor) -> Tensor:
        return self._loss(PairBatch.of(packed, self.columns), self.settings.pair_weight)

    def validation_loss(self) -> float:
        return self._loss(self.validation, pair_weight=0).item()

    def has_collapsed(self) -> bool:
        embedded = self.network(self.validation.inputs[:, 0])
        return bool((embedded == embedded[0]).all())

    def _loss(self, batch: PairBatch[Tensor], pair_weight: float) -> Tensor:
        ends = self.network(batch.inputs.flatten(0, 1)).unflatten(0, (-1, 2))
        pair_term = contrastive(ends[:, 0], ends[:, 1], batch.is_positive, self.settings.margin)
        if self.network.head is None:
            return pair_term
        missed = residual_loss(self.network.head(ends), batch.targets, batch.weight)
        return missed + pair_weight * pair_term


def batch_pairs(settings: Training, pairs: int, device: torch.device) -> int:
    """Return the number of pairs in a batch.

    A GPU gets batches as large as still leave `min_steps`, since small ones keep it waiting.
    """
    roomy = int(settings.epochs * pairs / settings.min_steps) if device.type == "cuda" else 0
    return settings.batch_pairs or min(max(roomy, _SMALL_BATCH), _LARGE_BATCH)


def train_on_pairs(pairs: Pairs, settings: Training, runtime: Runtime) -> Trained:
    size = batch_pairs(settings, pairs.count, runtime.device)
    steps = max(settings.min_steps, math.ceil(settings.epochs * pairs.count / size))
    steps_a_round = math.ceil(steps / _ROUNDS)
    numbered = enumerate(_batches(pairs.shards, size, runtime))

    def objectives() -> list[Objective]:
        return [PairObjective(runtime.tensor(pairs.validation), pairs.columns, settings)]

    def steps_of_round(number: int, learners: list[Learner]) -> Iterator[tuple[Learner, Tensor]]:
        # A resumed training passes over the batches that it has had.
        unseen = (batch for step, batch in numbered if step >= number * steps_a_round)
        return ((learners[0], batch) for batch in islice(unseen, steps_a_round))

    return train(objectives, steps_of_round, _ROUNDS, steps_a_round, settings, runtime)[0]


def _batches(shards: Iterable[np.ndarray], size: int, runtime: Runtime) -> Iterator[Tensor]:
    shuffler = np.random.default_rng(runtime.seed)
    for shard in shards:
        shuffled = runtime.tensor(shard[shuffler.permutation(len(shard))])
        yield from shuffled.tensor_split(max(len(shard) // size, 1))
