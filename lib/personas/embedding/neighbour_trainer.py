"""Train encoders through their own neighbours, which is the very thing that selection uses.

This is neighbourhood components analysis with a loss on the whole distribution. A query weighs the
other rows of its batch by the softmax of minus their distance, and their targets should then
foretell its own. A row is its inputs, its targets, its weight and two tags; rows that share a
tag are hidden from each other.
"""

import copy
import io
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from personas.config import Training
from personas.embedding.backward import Backward
from personas.embedding.batches import BatchPlan, Lesson
from personas.embedding.encoder import Encoder
from personas.embedding.network import NeighbourNetwork
from personas.embedding.objectives import Objective, distances
from personas.embedding.trainer import Check
from personas.errors import SettingsError

_QUERIES = 512
_MOST_ROUNDS, _STEPS_A_ROUND = 10, 80
_JUDGED_NEIGHBOURS = 128
_PLANNED_ROWS = 20_000
_LOGGED_ROWS = 5_000  # for checks that decide nothing
_HIDDEN = -1e9  # a finite number, since a query may have no candidate left


@dataclass(frozen=True)
class Rows:
    """Rows to train on. `draw` yields a plan's batches in order, several at a time."""

    draw: Callable[[BatchPlan], Iterable[np.ndarray]]
    population: int
    sample: np.ndarray
    validation: np.ndarray
    columns: int  # the number of inputs
    objective: Objective


class _BatchLoss(nn.Module):
    def __init__(self, network: NeighbourNetwork, rows: Rows) -> None:
        super().__init__()
        self.network, self.columns, self.objective = network, rows.columns, rows.objective

    def forward(self, batch: Tensor, target: Tensor) -> Tensor:
        outcomes, order = target.sort(stable=True)
        embedded, weight = self.network(batch[:, : self.columns]), batch[:, -3]
        asking, asked = batch[:_QUERIES, -2:].T[..., None], batch[order, -2:].T.contiguous()
        hidden = (asking[0] == asked[0]) | (asking[1] == asked[1])
        prior = torch.where(hidden, _HIDDEN, weight[order].log())
        weights = (prior - distances(embedded[:_QUERIES], embedded[order])).softmax(dim=1)
        counts = weight[:_QUERIES] * (prior.amax(dim=1) > _HIDDEN)
        return (self.objective(outcomes, weights, target[:_QUERIES]) * counts).mean()


class _Learner:
    def __init__(
        self, rows: Rows, lesson: Lesson, settings: Training, steps: int, device: torch.device
    ) -> None:
        self.columns, self.objective = rows.columns, rows.objective
        self.targets, self.losses = [rows.columns + at for at in lesson.targets], list[Tensor]()
        self.network = NeighbourNetwork(
            rows.columns, settings.layers, lesson.unseen, lesson.sharpness
        ).to(device)
        self.optimiser = torch.optim.AdamW(self.network.parameters(), weight_decay=0.01, fused=True)
        self.schedule = torch.optim.lr_scheduler.OneCycleLR(
            self.optimiser, settings.learning_rate, total_steps=steps + 20, pct_start=0.1
        )
        self.history: list[Check] = []
        self.best = copy.deepcopy(self.network)
        self.backward = Backward(_BatchLoss(self.network, rows))

    def step(self, batch: Tensor) -> None:
        turn = self.schedule.last_epoch // 2
        loss = self.backward(batch, batch[:, self.targets[turn % len(self.targets)]])
        self.optimiser.step()
        self.schedule.step()
        self.losses.append(loss)  # kept on the device, so that no step waits for the host

    @torch.no_grad()
    def check(self, sample: Tensor, validation: Tensor, is_whole: bool) -> Check:
        """Judge it as selection would use it, and keep its best weights.

        Among only some of the rows, a sharp embedding looks worse than it is. So then the latest
        weights count as the best; with that many rows they do not overfit.
        """
        asked, scores = self.network(sample[:, : self.columns]), []
        for rows in validation.split(_QUERIES):
            nearness = -distances(self.network(rows[:, : self.columns]), asked)
            nearness, nearest = nearness.topk(min(_JUDGED_NEIGHBOURS, len(sample)))
            for column in self.targets:
                outcomes, order = sample[:, column][nearest].sort(stable=True)
                weights = (nearness + sample[:, -3][nearest].log()).softmax(dim=1).gather(1, order)
                scores.append(
                    (self.objective(outcomes, weights, rows[:, column]) * rows[:, -3]).mean()
                )
        means = (torch.stack(each).mean().item() for each in (self.losses, scores))
        check = Check(self.schedule.last_epoch, next(means), next(means))
        if not math.isfinite(check.train_loss):
            raise SettingsError("training diverged; lower train.learning_rate")
        if not is_whole or all(check.validation_loss <= c.validation_loss for c in self.history):
            self.best.load_state_dict(self.network.state_dict())
        self.history.append(check)
        self.losses.clear()
        return check

    @property
    def stale_checks(self) -> int:
        return int(np.argmin([check.validation_loss for check in self.history[::-1]] or [0]))

    @property
    def _parts(self) -> list[Any]:
        return [self.network, self.best, self.optimiser, self.schedule]

    def state(self) -> list[Any]:
        return [list(map(astuple, self.history)), *(part.state_dict() for part in self._parts)]

    def restore(self, state: list[Any]) -> None:
        self.history = [Check(*values) for values in state[0]]
        for part, saved in zip(self._parts, state[1:], strict=True):
            part.load_state_dict(saved)


def train_encoders(
    rows: Rows,
    lessons: list[Lesson],
    settings: Training,
    device: torch.device,
    seed: int,
    checkpoint: bytes | None = None,
    on_check: Callable[[Check, bytes], None] | None = None,
) -> list[tuple[Encoder, list[Check]]]:
    """One encoder for each lesson, side by side so that they share the drawing.

    `on_check` gets checkpoints. Resuming from one gives the weights of an unbroken training.
    """
    steps = settings.min_steps
    rounds = min(max(steps // _STEPS_A_ROUND, 2), _MOST_ROUNDS)
    turns = math.ceil(steps / rounds / 2)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        learners = [_Learner(rows, each, settings, 2 * turns * rounds, device) for each in lessons]
    if checkpoint:
        states = torch.load(io.BytesIO(checkpoint), device, weights_only=True)
        for learner, state in zip(learners, states, strict=True):
            learner.restore(state)

    planned = rows.sample[:_PLANNED_ROWS, : rows.columns]
    is_whole = len(rows.sample) >= rows.population
    asked = rows.sample if is_whole else rows.sample[:_LOGGED_ROWS]
    sample, validation = (torch.tensor(each, device=device) for each in (asked, rows.validation))
    patience = settings.patience if is_whole else rounds
    for number in range(max(len(each.history) for each in learners), rounds):
        if not (active := [each for each in learners if each.stale_checks < patience]):
            break
        encoders = [each.network.export() for each in active]
        plan = BatchPlan.draw(encoders, planned, rows.population, turns, seed=[seed, number])
        takers = [active, *([each] for each in active)] * turns
        for batch, takes_it in zip(_on(device, rows.draw(plan)), takers, strict=True):
            for learner in takes_it:
                learner.step(batch)
        checks = [learner.check(sample, validation, is_whole) for learner in active]
        if on_check:
            torch.save([learner.state() for learner in learners], buffer := io.BytesIO())
            on_check(min(checks, key=lambda check: check.validation_loss), buffer.getvalue())
    return [(learner.best.export(), learner.history) for learner in learners]


def _on(device: torch.device, shards: Iterable[np.ndarray]) -> Iterator[Tensor]:
    for shard in shards:
        # From pinned memory, the copy runs behind the steps that are queued.
        host = torch.empty(shard.shape, pin_memory=device.type == "cuda")
        host.numpy()[:] = shard
        yield from host.to(device, non_blocking=True)
