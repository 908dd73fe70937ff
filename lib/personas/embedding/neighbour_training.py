"""Train encoders through their own neighbours, which is the very thing that selection uses.

This is neighbourhood components analysis (Goldberger et al., 2004) with a loss on the whole
distribution. A query weighs the other rows of its batch by the softmax of minus their distance,
and their targets should then predict its own. Rows of its block and its duplicates are hidden
from it, since a new row would have neither.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from personas.config import Training
from personas.embedding.batches import RowBatch
from personas.embedding.losses import ScoringRule, distances
from personas.embedding.mining import BatchPlan, Draw, EncoderSpec
from personas.embedding.network import CurveNetwork, Curves
from personas.embedding.progress import Trained
from personas.embedding.trainer import Learner, Objective, Runtime, train

_CHANNELS = 4
_QUERIES = 512
_MOST_ROUNDS, _STEPS_A_ROUND = 10, 80
_STEPS_A_TURN = 2  # on a random batch, and then on a mined one
_JUDGED_NEIGHBOURS = 128
_PLANNED_ROWS = 20_000
_LOGGED_ROWS = 5_000  # for checks that decide nothing
_HIDDEN = -1e9  # a finite number, since a query may have no candidate left


@dataclass(frozen=True)
class Rows:
    """Hold rows to train on.

    The batches, the sample and the validation rows are packed `RowBatch`es.
    """

    draw: Draw
    population: int  # the number of rows that batches are drawn from
    sample: np.ndarray  # of those
    validation: np.ndarray
    columns: int  # the number of inputs
    score: ScoringRule

    @property
    def sample_is_whole(self) -> bool:
        return len(self.sample) >= self.population


class NeighbourObjective(Objective):
    has_fixed_shapes = True

    def __init__(self, rows: Rows, spec: EncoderSpec, layers: list[int], runtime: Runtime) -> None:
        super().__init__()
        curves = Curves(rows.columns, _CHANNELS, spec.unseen)
        self.network = CurveNetwork(curves, layers, spec.sharpness)
        self.columns, self.targets, self.score = rows.columns, spec.targets, rows.score
        # Among only some of the rows, a sharp embedding looks worse than it is. With that many
        # rows, the latest weights do not overfit.
        self.stops_early = rows.sample_is_whole
        candidates = rows.sample if self.stops_early else rows.sample[:_LOGGED_ROWS]
        self.candidates = RowBatch.of(runtime.tensor(candidates), rows.columns)
        self.validation = runtime.tensor(rows.validation)

    def arguments(self, batch: Tensor, step: int) -> tuple[Tensor, ...]:
        """Return the batch, and the target whose turn it is."""
        target = self.targets[step // _STEPS_A_TURN % len(self.targets)]
        return batch, RowBatch.of(batch, self.columns).targets[:, target]

    def forward(self, packed: Tensor, target: Tensor) -> Tensor:
        batch, (outcomes, order) = RowBatch.of(packed, self.columns), target.sort(stable=True)
        embedded = self.network(batch.inputs)
        hidden = batch.block[:_QUERIES, None] == batch.block[order]
        hidden |= batch.content[:_QUERIES, None] == batch.content[order]
        prior = torch.where(hidden, _HIDDEN, batch.weight[order].log())
        weights = (prior - distances(embedded[:_QUERIES], embedded[order])).softmax(dim=1)
        counts = batch.weight[:_QUERIES] * (prior.amax(dim=1) > _HIDDEN)
        return (self.score(outcomes, weights, target[:_QUERIES]) * counts).mean()

    def validation_loss(self) -> float:
        """Judge the encoder as selection would use it, on each row's nearest neighbours alone."""
        known, scores = self.candidates, []
        embedded = self.network(known.inputs)
        for packed in self.validation.split(_QUERIES):
            queries = RowBatch.of(packed, self.columns)
            nearness = -distances(self.network(queries.inputs), embedded)
            nearness, nearest = nearness.topk(min(_JUDGED_NEIGHBOURS, len(embedded)))
            weights = (nearness + known.weight[nearest].log()).softmax(dim=1)
            for target in self.targets:
                outcomes, order = known.targets[:, target][nearest].sort(stable=True)
                score = self.score(outcomes, weights.gather(1, order), queries.targets[:, target])
                scores.append((score * queries.weight).mean())
        return torch.stack(scores).mean().item()


def train_on_neighbours(
    rows: Rows, specs: list[EncoderSpec], settings: Training, runtime: Runtime
) -> list[Trained]:
    """Train one encoder for each spec. They go together, so that they share the drawing."""
    rounds = min(max(settings.min_steps // _STEPS_A_ROUND, 2), _MOST_ROUNDS)
    turns = math.ceil(settings.min_steps / rounds / _STEPS_A_TURN)
    planned = RowBatch.of(rows.sample[:_PLANNED_ROWS], rows.columns).inputs

    def objectives() -> list[Objective]:
        return [NeighbourObjective(rows, spec, settings.layers, runtime) for spec in specs]

    def steps_of_round(number: int, learners: list[Learner]) -> Iterator[tuple[Learner, Tensor]]:
        encoders = [each.network.export() for each in learners]
        plan = BatchPlan.draw(encoders, planned, rows.population, turns, [runtime.seed, number])
        batches = (batch for shard in rows.draw(plan) for batch in runtime.tensor(shard))
        takers = [learners, *([each] for each in learners)] * turns
        for batch, taking in zip(batches, takers, strict=True):
            yield from ((learner, batch) for learner in taking)

    return train(objectives, steps_of_round, rounds, _STEPS_A_TURN * turns, settings, runtime)
