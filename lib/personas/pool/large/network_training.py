"""Train the pool's network on a stream of all rows, of which it holds one shard at a time."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from personas import gpu
from personas.embedding.encoder import Binning
from personas.embedding.network import CurveNetwork, FineCurves
from personas.pool.large.network import LargeNetwork, passes
from personas.pool.large.stream import RowStream
from personas.pool.network import NetworkSettings
from personas.pool.network_training import losses, seeded_on_device
from personas.pool.problem import Learnt, Problem, Sample

_BATCH_ROWS, _SMALL_BATCH_ROWS, _MANY_ROWS = 1_024, 512, 400_000
_RATE, _CURVE_RATE = 0.004, 8  # a bin or a level sees few rows, so it learns that much faster
_ROWS_A_BIN = 100
# The levels' vectors decay at this many rows over the table's, and at 1 at most. A smaller table
# is gone through more often, and the network would learn the noise of each level by heart.
_DECAY_ROWS = 150_000
_CHANNELS, _WIDE_CHANNELS, _WIDE_COLUMNS = 8, 2, 40
_CHECKS, _PATIENCE = 20, 5
_STEPS_AN_AVERAGING, _AVERAGED = 10, 10


class _Rows(NamedTuple):
    inputs: Tensor
    target: Tensor
    weight: Tensor

    @classmethod
    def of(cls, rows: Sample, binning: Binning) -> "_Rows":
        weight = np.ones(len(rows.target)) if rows.weight is None else rows.weight
        parts = binning.transform(rows.inputs), rows.target, weight
        return cls(*(torch.tensor(each, dtype=torch.float32) for each in parts))

    def loss(self, network: CurveNetwork, problem: Problem) -> Tensor:
        return (losses(network(self.inputs)[None], self.target, problem) * self.weight).mean()


def train(settings: NetworkSettings, problem: Problem, stream: RowStream) -> Learnt:
    return seeded_on_device(partial(_train, settings, problem, stream), problem.seed)


def _train(settings: NetworkSettings, problem: Problem, stream: RowStream) -> Learnt:
    """Train the network, at a learning rate that falls to zero.

    Held rows stop it sooner if it starts to overfit.
    """
    binning = Binning.fine(problem.train.inputs, stream.rows / _ROWS_A_BIN, stream.categories)
    network = _untrained(settings, problem, binning)
    size = settings.batch_size or (_BATCH_ROWS if stream.rows > _MANY_ROWS else _SMALL_BATCH_ROWS)
    effort = problem.effort * (gpu.EFFORT if network.log_scale.is_cuda else 1)
    rounds = min(passes(stream.rows, effort), settings.max_iter or math.inf)
    steps = settings.steps or math.ceil(rounds * stream.rows / size)
    batches = islice(_batches(stream, binning, size), steps)
    averages = _steps(network, _optimiser(network, settings, stream.rows), batches, steps, problem)
    if problem.held is None:
        *_, last = averages
        return Learnt(LargeNetwork(binning, last.export()))

    held, between = _Rows.of(problem.held, binning), math.ceil(steps / _CHECKS)
    best, least, best_step = network.export(), math.inf, 0
    for step, average in enumerate(averages, 1):
        if step % between and step < steps:
            continue
        with torch.no_grad():
            if (loss := held.loss(average, problem).item()) < least:
                best, least, best_step = average.export(), loss, step
        if step - best_step >= _PATIENCE * between:
            break
    return Learnt(LargeNetwork(binning, best), best_step)


def _untrained(settings: NetworkSettings, problem: Problem, binning: Binning) -> CurveNetwork:
    channels = _CHANNELS if len(binning.edges) <= _WIDE_COLUMNS else _WIDE_CHANNELS
    layers = [*np.ravel(settings.hidden_layer_sizes).tolist(), problem.classes or 1]
    network = CurveNetwork(FineCurves(binning, channels), layers)
    network.shortcut.weight.data.zero_()
    if problem.classes:  # start from each class's share, which a rare one would take long to reach
        counts = np.bincount(
            problem.train.target.astype(int), problem.train.weight, problem.classes
        )
        start = torch.tensor(np.log(counts / counts.sum() + 1e-6))
        network.hidden.layers[-1].get_parameter("bias").data.copy_(start)
    return network


def _batches(stream: RowStream, binning: Binning, size: int) -> Iterator[_Rows]:
    """Go through the shards without end, and through each one in a new order every time."""
    while True:
        for shard in stream.shards():
            rows, count = _Rows.of(shard, binning), len(shard.target)
            for chosen in torch.randperm(count).tensor_split(max(count // size, 1)):
                yield _Rows(*(part[chosen] for part in rows))


def _optimiser(network: CurveNetwork, settings: NetworkSettings, rows: int) -> Optimizer:
    rate, curves = settings.learning_rate_init or _RATE, dict(network.curves.named_parameters())
    curve_rate, decay = _CURVE_RATE * rate, min(_DECAY_ROWS / rows, 1)
    groups: list[dict[str, Any]] = [
        {"params": [curves.pop("vectors")], "lr": curve_rate, "weight_decay": decay},
        {"params": list(curves.values()), "lr": curve_rate},
        {"params": [*network.shortcut.parameters(), *network.hidden.parameters()]},
    ]
    return torch.optim.AdamW(groups, rate, weight_decay=settings.alpha, fused=True)


def _steps(
    network: CurveNetwork,
    optimiser: Optimizer,
    batches: Iterator[_Rows],
    steps: int,
    problem: Problem,
) -> Iterator[CurveNetwork]:
    """Train on the batches, and yield a moving average of the weights after each."""
    average = copy.deepcopy(network)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(10 * (step + 1) / steps, 1, 1.1 * (1 - step / steps))
    )
    for step, batch in enumerate(batches):
        optimiser.zero_grad()
        batch.loss(network, problem).backward()
        optimiser.step()
        schedule.step()
        if step % _STEPS_AN_AVERAGING == 0:  # at first it forgets sooner, since the start is random
            share = max(1 / _AVERAGED, 100 / (step + 100))
            for old, new in zip(average.parameters(), network.parameters(), strict=True):
                old.data.lerp_(new.data, share)
        yield average
