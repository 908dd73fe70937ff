"""Train the pool's neural network, and keep a moving average of its weights.

The learning rate is constant, so that the number of steps can be found on held rows and then be
used without them.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from personas import gpu
from personas.embedding.network import Curves, on_one_thread
from personas.pool.network import SMALL_ROWS, NetworkInputs, NetworkModel, NetworkSettings
from personas.pool.problem import Learnt, Problem, Sample
from personas.tasks.losses import AbsoluteError, Deviance, Pinball

_FEWEST_STEPS, _MOST_STEPS = 1_000, 6_000
_MOST_WORK = 7e10  # weights times rows, over all steps: a wide table gets fewer of them
_LARGE_ROWS, _WIDE_COLUMNS = 8_000, 100
_RATE, _LARGE_BATCH, _LARGE_BATCH_RATE = 0.0015, 512, 0.004
_CURVE_RATE = 5  # a bin sees few rows, so the curves learn this many times faster
_AVERAGED_STEPS = 100
_PATIENCE, _PATIENT_SHARE = 10, 0.25  # in checks, and of the steps so far
_LEAST_PATIENCE = 250  # steps
_WATCHED_ROWS = 4_000
_MASKS = 200_000
_HIGHEST_LOG_RATE = 20
_ROUNDED_OFF = 0.02  # of the label's spread: the absolute error is smooth this near to zero


class _Rows(NamedTuple):
    places: Tensor
    plain: Tensor
    target: Tensor
    weight: Tensor

    @classmethod
    def of(cls, rows: Sample, inputs: NetworkInputs, has_classes: bool) -> "_Rows":
        weight = np.ones(len(rows.target)) if rows.weight is None else rows.weight
        places, plain = map(torch.tensor, inputs.of(rows.inputs))
        target = torch.tensor(rows.target, dtype=torch.long if has_classes else torch.float32)
        return cls(places, plain, target, torch.tensor(weight, dtype=torch.float32))

    def take(self, rows: Tensor | slice) -> "_Rows":
        return _Rows(*(part[rows] for part in self))


class _Dropout:
    """Cut each mask from one long strip, since drawing them anew takes a quarter of a step."""

    def __init__(self, share: float, largest: int) -> None:
        self.strip = (torch.rand(largest + _MASKS) >= share) / (1 - share)

    def __call__(self, values: Tensor) -> Tensor:
        start = int(torch.randint(_MASKS, (), device="cpu"))
        return values * self.strip[start : start + values[0].numel()].view_as(values[0])


class _Networks(nn.Module):
    """Run several networks as one, since a small table's steps are too short to fill a core."""

    def __init__(
        self, rows: _Rows, outputs: int, count: int, settings: NetworkSettings, is_smooth: bool
    ) -> None:
        super().__init__()
        numbers = rows.places.shape[1]
        channels = 4 if numbers <= _WIDE_COLUMNS else 1
        self.count, self.is_smooth = count, is_smooth
        self.curves = Curves(numbers, count * channels)
        for each in self.curves.parameters():  # nearly flat, so that noise stays unbent
            nn.init.normal_(each, std=0.05)
        first = numbers * channels + rows.plain.shape[1]
        # As in RealMLP, each input has a scale that learns quickly, so that idle ones can fade.
        self.stretch = nn.Parameter(torch.zeros(count, 1, first))
        shapes = list(pairwise([first, *np.ravel(settings.hidden_layer_sizes).tolist(), outputs]))
        self.weights = nn.ParameterList(_uniform(count, a, b) / a**0.5 for a, b in shapes)
        self.biases = nn.ParameterList(_uniform(count, 1, b) / a**0.5 for a, b in shapes)

    def forward(self, rows: _Rows, dropout: _Dropout | None = None) -> Tensor:
        """Return (networks, rows, outputs)."""
        curved = self.curves(rows.places).unflatten(1, (rows.places.shape[1], self.count, -1))
        plain = rows.plain.expand(self.count, -1, -1)
        values = torch.cat([curved.permute(2, 0, 1, 3).flatten(2), plain], dim=2) * (
            1 + self.stretch
        )
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer:
                values = functional.silu(values) if self.is_smooth else values.relu()
                values = dropout(values) if dropout else values
            values = torch.baddbmm(bias, values, weight)
        return values

    def export(self, inputs: NetworkInputs) -> NetworkModel:
        first, *others = self.weights
        scaled = [first * (1 + self.stretch.mT), *others]
        weights, biases = ([x.numpy(force=True) for x in part] for part in (scaled, self.biases))
        curves = self.curves.heights().numpy(force=True)
        return NetworkModel(inputs, curves, weights, biases, self.is_smooth)


def train(settings: NetworkSettings, problem: Problem, is_smooth: bool) -> Learnt:
    return seeded_on_device(partial(_train, settings, problem, is_smooth), problem.seed)


def seeded_on_device(training: Callable[[], Learnt], seed: int) -> Learnt:
    """Run a training under a seed, with its tensors on this task's GPU if it has one."""

    def run(device: int | None) -> Learnt:
        place = nullcontext() if device is None else torch.device("cuda", device)
        with torch.random.fork_rng(devices=[] if device is None else [device]), place:
            torch.manual_seed(seed)
            return training()

    with on_one_thread():
        return gpu.on_lent_gpu("PyTorch", run)


def _train(settings: NetworkSettings, problem: Problem, is_smooth: bool) -> Learnt:
    inputs = NetworkInputs.fit(problem.train.inputs, problem.categories)
    rows = _Rows.of(problem.train, inputs, problem.classes > 0)
    is_small = problem.rows < SMALL_ROWS
    usual_size = 64 if is_small else 256 if problem.rows < _LARGE_ROWS else _LARGE_BATCH
    size = min(settings.batch_size or usual_size, problem.rows)
    a_pass = problem.rows // size
    count = (2 if is_smooth else 4) if is_small and len(inputs.numbers) <= _WIDE_COLUMNS else 1
    networks = _Networks(rows, problem.classes or 1, count, settings, is_smooth)
    work = size * sum(each.numel() for each in networks.weights)
    most = math.ceil(np.clip(_MOST_WORK // work, _FEWEST_STEPS, _MOST_STEPS) * problem.effort)
    most = settings.steps or min(most, (settings.max_iter or most) * a_pass)
    if problem.classes:  # start from each class's share, which a rare one would take long to reach
        networks.biases[-1].data += (rows.target.bincount(rows.weight) / problem.rows + 1e-6).log()
    averages = islice(_steps(networks, rows, size, settings, problem), most)
    if problem.held is None:
        *_, average = averages
        return Learnt(average.export(inputs))

    held = _Rows.of(problem.held, inputs, problem.classes > 0).take(slice(_WATCHED_ROWS))
    between_checks, best, least, best_step = int(np.clip(a_pass, 5, 100)), networks, math.inf, 1
    for step, average in enumerate(averages, 1):
        if step % between_checks and step < most:
            continue
        if (loss := _held_loss(average, held, problem)) < least:
            best, least, best_step = copy.deepcopy(average), loss, step
        if (
            step - best_step
            > max(_PATIENCE * between_checks, _LEAST_PATIENCE) + _PATIENT_SHARE * best_step
        ):
            break
    return Learnt(best.export(inputs), best_step)


def _steps(
    networks: _Networks, rows: _Rows, size: int, settings: NetworkSettings, problem: Problem
) -> Iterator[_Networks]:
    """Train without end, and yield the moving average after every step."""
    rate = settings.learning_rate_init or (_RATE if size < _LARGE_BATCH else _LARGE_BATCH_RATE)
    average = copy.deepcopy(networks)
    groups: list[dict[str, Any]] = [
        {"params": [*networks.curves.parameters(), networks.stretch], "lr": _CURVE_RATE * rate},
        {"params": [*networks.weights, *networks.biases]},
    ]
    optimiser = torch.optim.AdamW(
        groups, rate, (0.9, 0.99), weight_decay=settings.alpha, fused=True
    )
    pairs, step = list(zip(average.parameters(), networks.parameters(), strict=True)), 0
    dropout = _Dropout(settings.dropout, size * max(each.shape[1] for each in networks.weights))
    while True:
        for chosen in torch.randperm(problem.rows).split(size)[: problem.rows // size]:
            batch, step = rows.take(chosen), step + 1
            optimiser.zero_grad()
            missed = losses(networks(batch, dropout), batch.target, problem) * batch.weight
            missed.mean(dim=1).sum().backward()
            optimiser.step()
            for old, new in pairs:  # at first it forgets sooner, since the start is random
                old.data.lerp_(new.data, max(1 / _AVERAGED_STEPS, 8 / (step + 9)))
            yield average


@torch.no_grad()
def _held_loss(networks: _Networks, held: _Rows, problem: Problem) -> float:
    outputs = networks(held)
    joint = outputs.log_softmax(dim=2).logsumexp(dim=0) if problem.classes else outputs.mean(dim=0)
    return (losses(joint[None], held.target, problem) * held.weight).mean().item()


def losses(outputs: Tensor, target: Tensor, problem: Problem) -> Tensor:
    """Return each network's loss on each row, from outputs of (networks, rows, outputs)."""
    target = target.expand(len(outputs), -1)
    if problem.classes:
        return functional.cross_entropy(outputs.mT, target.long(), reduction="none")
    short = target - outputs[..., 0]
    match problem.loss:
        case Pinball(level=level):
            return torch.maximum(level * short, (level - 1) * short)
        case AbsoluteError():
            return (short.square() + _ROUNDED_OFF**2).sqrt()
        case Deviance(power=power):  # but for a constant, with the output as the rate's logarithm
            log_rate, a, b = outputs[..., 0].clamp(max=_HIGHEST_LOG_RATE), 1 - power, 2 - power
            seen = (a * log_rate).exp() / a if a else log_rate
            return (b * log_rate).exp() / b - target * seen
    return short.square()


def _uniform(*shape: int) -> Tensor:
    return 2 * torch.rand(shape) - 1
