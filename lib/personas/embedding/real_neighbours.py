"""Train the encoder of a large table on each row's real neighbours among all rows.

In a batch of a few thousand rows, the nearest are far away, and say little of what the nearest of
millions will be like. So each round embeds every row, finds the neighbours of some, and teaches the
encoder to weigh those so that their targets foretell the row's own. On the CPU, FAISS finds them.
On a GPU the search is exact, and no embedding leaves the card.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import faiss
import numpy as np
import torch
from torch import Tensor

from personas.config import Training
from personas.embedding.encoder import Binning
from personas.embedding.losses import ScoringRule
from personas.embedding.network import CurveNetwork, FineCurves, on_one_thread
from personas.embedding.progress import Trained
from personas.embedding.trainer import Learner, Objective, Runtime, train

QUERIES, NEIGHBOURS, STEPS_A_ROUND = 256, 48, 100  # the first two of a step

_CHANNELS = 4
_SHARPNESS = 3
# One column may have to count a hundred times as much as another. Learnt at the rate of the other
# weights, that takes many rounds, and a short training stalls.
_STRETCHING = 5
_ASKED_SHARE = 0.1  # of the blocks, in each round
_LISTS_A_ROOT, _ROWS_A_CENTRE, _PROBES = 1.5, 30, 6
_CHUNK_ROWS, _GPU_CHUNK_ROWS = 4_096, 131_072
_GPU_DISTANCES = 2**28  # that are held at once, which takes 1 GB


@dataclass(frozen=True)
class AllRows:
    """Hold every row as the encoder takes it. The last ones are validation rows."""

    inputs: np.ndarray  # as `binning` gives them
    target: np.ndarray
    weight: np.ndarray
    block: np.ndarray  # of the train rows alone
    binning: Binning
    score: ScoringRule
    unseen: tuple[int, ...] = ()  # the columns that the encoder does without


class RealNeighbours(Objective):
    """Train an encoder on each row's nearest neighbours in the whole table.

    A batch holds rows' positions: in each line a query, and then its neighbours.
    """

    has_fixed_shapes, stops_early = True, False

    def __init__(self, rows: AllRows, layers: list[int], runtime: Runtime) -> None:
        super().__init__()
        curves = FineCurves(rows.binning, _CHANNELS, rows.unseen, _STRETCHING)
        self.network, self.score = CurveNetwork(curves, layers, _SHARPNESS), rows.score
        self.inputs, self.target, self.weight = (
            torch.as_tensor(each, dtype=torch.float32, device=runtime.device)
            for each in (rows.inputs, rows.target, rows.weight)
        )
        self.watched = torch.empty(0)  # a batch of the validation rows, from the latest search

    def forward(self, batch: Tensor) -> Tensor:
        outcomes, order = self.target[batch[:, 1:]].sort(stable=True)
        queries, near = batch[:, 0], batch[:, 1:].gather(1, order)
        inputs = self.inputs[torch.column_stack([queries, near]).flatten()]
        embedded = self.network(inputs).view(*batch.shape, -1)
        distances = ((embedded[:, :1] - embedded[:, 1:]).square().sum(dim=2) + 1e-8).sqrt()
        weights = (self.weight[near].log() - distances).softmax(dim=1)
        return (self.score(outcomes, weights, self.target[queries]) * self.weight[queries]).mean()

    def validation_loss(self) -> float:
        return torch.stack(list(map(self, self.watched.split(QUERIES)))).mean().item()

    @torch.no_grad()
    def embedded(self, positions: np.ndarray) -> Tensor:
        size = _GPU_CHUNK_ROWS if self.inputs.is_cuda else _CHUNK_ROWS
        with on_one_thread():
            chunks = torch.from_numpy(positions).to(self.inputs.device).split(size)
            return torch.cat([self.network(self.inputs[at]) for at in chunks])


def train_on_real_neighbours(rows: AllRows, settings: Training, runtime: Runtime) -> Trained:
    rounds = math.ceil(settings.min_steps / STEPS_A_ROUND)
    steps = math.ceil(settings.min_steps / rounds)
    watched = np.arange(len(rows.block), len(rows.inputs))

    def steps_of_round(number: int, learners: list[Learner]) -> Iterator[tuple[Learner, Tensor]]:
        (learner,), rng = learners, np.random.default_rng([runtime.seed, number])
        objective = cast(RealNeighbours, learner.objective)
        # A new row has no neighbours from its own group or period, and no copy of itself.
        is_asked = _some_blocks(rows.block, rng)
        asked = np.r_[rng.choice(np.flatnonzero(is_asked), steps * QUERIES), watched]
        nearest = exact_nearest if runtime.device.type == "cuda" else _rough_nearest
        found = nearest(objective, asked, np.flatnonzero(~is_asked))
        lines = torch.column_stack([torch.from_numpy(asked).to(runtime.device), found])
        lines, objective.watched = lines.split([steps * QUERIES, len(watched)])
        return ((learner, batch) for batch in lines.split(QUERIES))

    def objectives() -> list[Objective]:
        return [RealNeighbours(rows, settings.layers, runtime)]

    return train(objectives, steps_of_round, rounds, steps, settings, runtime)[0]


def _some_blocks(block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark the rows of a random tenth of the blocks, or if there is only one, of the rows."""
    blocks = np.unique(block)
    if len(blocks) == 1:
        return rng.permutation(len(block)) < _ASKED_SHARE * len(block)
    return np.isin(block, rng.choice(blocks, math.ceil(_ASKED_SHARE * len(blocks)), replace=False))


def exact_nearest(objective: RealNeighbours, asked: np.ndarray, among: np.ndarray) -> Tensor:
    """Find the neighbours by measuring every distance, on the objective's own device."""
    queries, rows = objective.embedded(asked), objective.embedded(among)
    centre = rows.mean(dim=0)  # far from zero, squared lengths would swamp the distances
    queries, rows = queries - centre, rows - centre
    lengths = rows.square().sum(dim=1)
    found = [
        torch.addmm(lengths, part, rows.T, alpha=-2).topk(NEIGHBOURS, largest=False).indices
        for part in queries.split(max(_GPU_DISTANCES // len(rows), 1))
    ]
    return torch.from_numpy(among).to(rows.device)[torch.cat(found)]


def _rough_nearest(objective: RealNeighbours, asked: np.ndarray, among: np.ndarray) -> Tensor:
    """Find the neighbours in a rough index, which is quick to build and lasts one round."""
    lists = math.ceil(min(_LISTS_A_ROOT * math.sqrt(len(among)), len(among) / _ROWS_A_CENTRE))
    queries = objective.embedded(asked).numpy()
    index: Any = faiss.index_factory(queries.shape[1], f"IVF{lists},Flat")
    index.cp.niter, index.cp.min_points_per_centroid, index.nprobe = 2, 1, _PROBES
    index.train(objective.embedded(among[: _ROWS_A_CENTRE * lists]).numpy())
    for part in np.array_split(among, math.ceil(len(among) / 100_000)):
        index.add_with_ids(objective.embedded(part).numpy(), part)
    found = index.search(queries, NEIGHBOURS)[1]
    return torch.from_numpy(np.where(found < 0, among[0], found))  # the lists may hold too few
