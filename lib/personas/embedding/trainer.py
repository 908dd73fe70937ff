"""Train networks in rounds, with early stopping and checkpoints.

An `Objective` says what a network learns, be it from pairs or from neighbourhoods.
"""

import copy
import io
import logging
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from personas import gpu
from personas.config import Training
from personas.embedding.backward import Backward
from personas.embedding.network import CurveNetwork, Network
from personas.embedding.progress import Check, Checkpoint, Trained
from personas.errors import SettingsError
from personas.logs import time_left

log = logging.getLogger(__name__)

_SLOWING = 3
_WAITING_STEPS = 32


def choose_device(setting: str) -> torch.device:
    return torch.device("cuda" if gpu.is_usable("PyTorch", setting) else "cpu")


@dataclass(frozen=True)
class Runtime:
    """Hold where a training runs, its seed, and where it can be resumed from."""

    device: torch.device
    seed: int
    checkpoint: Checkpoint | None = None

    def tensor(self, values: np.ndarray) -> Tensor:
        """Copy to the device. From pinned memory, the copy runs behind the queued steps."""
        host = torch.empty(values.shape, pin_memory=self.device.type == "cuda")
        host.numpy()[:] = values
        return host.to(self.device, non_blocking=True)


class Objective(nn.Module, ABC):
    """Pair a network with its loss. Calling it on `arguments` gives the loss of one step.

    Calling it on `arguments` gives the loss of one step.
    """

    network: Network | CurveNetwork
    weight_decay: float = 0.01
    has_fixed_shapes: bool = False  # a GPU can then replay its steps
    stops_early: bool = True  # otherwise the latest weights count as the best

    def arguments(self, batch: Tensor, step: int) -> tuple[Tensor, ...]:
        return (batch,)

    @abstractmethod
    def validation_loss(self) -> float: ...

    def has_collapsed(self) -> bool:
        """Tell whether every validation row has the same embedding."""
        return False


class Learner:
    """Train one network, and keep its optimiser and its best weights so far."""

    def __init__(self, objective: Objective, settings: Training, steps: int) -> None:
        self.objective, self.network = objective, objective.network
        self.optimiser = torch.optim.AdamW(
            self.network.parameters(), weight_decay=objective.weight_decay, fused=True
        )
        self.schedule = torch.optim.lr_scheduler.OneCycleLR(
            self.optimiser, settings.learning_rate, total_steps=steps + 20, pct_start=0.1
        )
        self.backward = Backward(objective, replays=objective.has_fixed_shapes)
        self.history: list[Check] = []
        self.best, self.best_round = copy.deepcopy(self.network), 0
        self.losses: list[Tensor] = []  # kept on the device, so that no step waits for the host

    def step(self, batch: Tensor) -> None:
        arguments = self.objective.arguments(batch, self.schedule.last_epoch)
        self.losses.append(self.backward(*arguments))
        self.optimiser.step()
        self.schedule.step()

    @torch.no_grad()
    def end_round(self) -> Check:
        """Judge the network on validation rows, and keep its weights if they are the best."""
        objective, train_loss = self.objective, torch.stack(self.losses).mean().item()
        if not math.isfinite(train_loss):
            raise SettingsError("training diverged; lower train.learning_rate")
        loss = objective.validation_loss()
        check = Check(self.schedule.last_epoch, train_loss, loss, objective.has_collapsed())
        self.history.append(check)
        self.losses.clear()
        if check.collapsed:  # one long step can silence a layer, and no gradient then revives it
            self.network.load_state_dict(self.best.state_dict())
            self.optimiser.state.clear()
            self.optimiser.param_groups[0]["max_lr"] /= _SLOWING
        elif not objective.stops_early or loss <= self.history[self.best_round].validation_loss:
            self.best.load_state_dict(self.network.state_dict())
            self.best_round = len(self.history) - 1
        return check

    @property
    def rounds_since_best(self) -> int:
        return len(self.history[self.best_round + 1 :])

    def state(self) -> dict[str, Any]:
        progress = {"history": list(map(astuple, self.history)), "best_round": self.best_round}
        return progress | {name: part.state_dict() for name, part in self._parts.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self.history = [Check(*values) for values in state["history"]]
        self.best_round = state["best_round"]
        for name, part in self._parts.items():
            part.load_state_dict(state[name])

    @property
    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("network", "best", "optimiser", "schedule")}


# From a round's number and the learners that are still at work, to the steps that they take.
Steps = Callable[[int, list[Learner]], Iterable[tuple[Learner, Tensor]]]


def train(
    objectives: Callable[[], list[Objective]],
    steps_of_round: Steps,
    rounds: int,
    steps_a_round: int,
    settings: Training,
    runtime: Runtime,
) -> list[Trained]:
    """Train one network for each objective. They are built here, under the seed.

    The state is saved after every round. Resuming from it gives the weights of an unbroken
    training, provided that a round's steps depend only on its number and its learners.
    """
    device, checkpoint = runtime.device, runtime.checkpoint
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(runtime.seed)
        learners = [
            Learner(each.to(device), settings, rounds * steps_a_round) for each in objectives()
        ]
    saved = checkpoint.get() if checkpoint else None
    log.info(f"Training on {device.type}{', resuming from its checkpoint' if saved else ''}")
    if saved:
        states = torch.load(io.BytesIO(saved), device, weights_only=True)
        for learner, state in zip(learners, states, strict=True):
            learner.restore(state)

    first, began = max(len(each.history) for each in learners), time.monotonic()
    for number in range(first, rounds):
        if not (
            active := [each for each in learners if each.rounds_since_best < settings.patience]
        ):
            break
        take = _side_by_side if device.type == "cpu" else _in_turn
        checks = take(steps_of_round(number, active), active)
        if checkpoint:
            torch.save([learner.state() for learner in learners], buffer := io.BytesIO())
            checkpoint.put(buffer.getvalue())
            left = time_left(time.monotonic() - began, number + 1 - first, rounds - first)
            log.info(f"{min(checks, key=lambda check: check.validation_loss)}; {left}")
    return [Trained(each.best.export(), each.history, device.type) for each in learners]


def _in_turn(steps: Iterable[tuple[Learner, Tensor]], learners: list[Learner]) -> list[Check]:
    for learner, batch in steps:
        learner.step(batch)
    return [learner.end_round() for learner in learners]


def _side_by_side(steps: Iterable[tuple[Learner, Tensor]], learners: list[Learner]) -> list[Check]:
    """Give each learner one thread.

    Threads that share a step meet hundreds of times in it, and on a busy machine each meeting waits
    for the scheduler. This way the weights also do not depend on the number of cores.
    """
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        lanes = {
            each: stack.enter_context(ThreadPoolExecutor(1, "learner", torch.set_num_threads, (1,)))
            for each in learners
        }
        waiting = deque[Future[None]]()
        for learner, batch in steps:
            waiting.append(lanes[learner].submit(learner.step, batch))
            if len(waiting) > _WAITING_STEPS:
                waiting.popleft().result()
        checks = [lanes[learner].submit(learner.end_round) for learner in learners]
        for step in waiting:
            step.result()  # which raises its error
        return [check.result() for check in checks]
