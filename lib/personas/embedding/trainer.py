"""Train the Siamese network on a stream of pairs, stopping early on validation rows.

A shard has the shape (pairs, 2 ends, width). An end is its inputs, its targets, its weight, and
1 or 0 for whether the pair is positive.
"""

import copy
import io
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from personas.config import Training
from personas.embedding.encoder import Encoder
from personas.embedding.network import Network
from personas.embedding.objectives import contrastive, residual_loss
from personas.errors import SettingsError

_SMALL_BATCH, _LARGE_BATCH = 256, 2_048
_CHECKS = 12
_SLOWING = 3


@dataclass(frozen=True)
class Check:
    step: int
    train_loss: float
    validation_loss: float
    collapsed: bool = False  # every row had the same embedding

    def __str__(self) -> str:
        text = (
            f"step {self.step:,}: loss {self.train_loss:.4f}, validation {self.validation_loss:.4f}"
        )
        return (
            text
            + "; the embedding collapsed, so the best weights go on, more slowly" * self.collapsed
        )


def choose_device(setting: str) -> torch.device:
    available = setting != "cpu" and torch.cuda.is_available()
    if setting == "cuda" and not available:
        raise SettingsError("device is cuda, and PyTorch finds no GPU; set device to auto or cpu")
    return torch.device("cuda" if available else "cpu")


def batch_pairs(settings: Training, pairs: int, device: torch.device) -> int:
    """A GPU gets batches as large as still leave `min_steps`, since small ones keep it waiting."""
    roomy = int(settings.epochs * pairs / settings.min_steps) if device.type == "cuda" else 0
    return settings.batch_pairs or min(max(roomy, _SMALL_BATCH), _LARGE_BATCH)


def train_encoder(
    shards: Iterable[np.ndarray],
    pairs: int,
    validation: np.ndarray,
    targets: int,
    settings: Training,
    device: torch.device,
    seed: int,
    checkpoint: bytes | None = None,
    on_check: Callable[[Check, bytes], None] | None = None,
) -> tuple[Encoder, list[Check]]:
    """`shards` must not run out. Without `targets`, this is the paper's network and loss.

    `on_check` gets checkpoints. Resuming from one gives the weights of an unbroken training.
    """
    columns = validation.shape[2] - targets - 2
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Network(columns, settings.layers, targets).to(device)

    def loss(batch: Tensor, pair_weight: float) -> Tensor:
        inputs, wanted, weight, positive = batch.split([columns, targets, 1, 1], dim=2)
        ends = network(inputs.flatten(0, 1)).unflatten(0, (-1, 2))
        pair_term = contrastive(ends[:, 0], ends[:, 1], positive[:, 0, 0], settings.margin)
        if network.head is None:
            return pair_term
        return residual_loss(network.head(ends), wanted, weight[..., 0]) + pair_weight * pair_term

    size = batch_pairs(settings, pairs, device)
    steps = max(settings.min_steps, math.ceil(settings.epochs * pairs / size))
    between_checks = math.ceil(steps / _CHECKS)
    rate = settings.learning_rate
    optimiser = torch.optim.AdamW(
        network.parameters(),
        rate,
        weight_decay=0.01 if targets else 0,
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, total_steps=between_checks * _CHECKS + 20, pct_start=0.1
    )
    parts: dict[str, Any] = {"network": network, "optimiser": optimiser, "schedule": schedule}
    history: list[Check] = []
    best, best_state = 0, copy.deepcopy(network.state_dict())
    if checkpoint:
        saved = torch.load(io.BytesIO(checkpoint), device, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        history = [Check(*values) for values in saved["history"]]
        best, best_state = saved["best"], saved["best_state"]

    def snapshot() -> bytes:
        buffer, states = io.BytesIO(), {name: part.state_dict() for name, part in parts.items()}
        progress = {"history": list(map(astuple, history)), "best": best, "best_state": best_state}
        torch.save(states | progress, buffer)
        return buffer.getvalue()

    batches = _batches(shards, size, device, seed)
    batches = islice(batches, len(history) * between_checks, None)
    held_out = torch.from_numpy(validation).to(device)
    while (check := len(history)) < _CHECKS and check - best <= settings.patience:
        total = torch.zeros((), device=device)  # summed there, so that no step waits for the host
        for _ in range(between_checks):
            batch_loss = loss(next(batches), settings.pair_weight)
            optimiser.zero_grad()
            batch_loss.backward()
            optimiser.step()
            schedule.step()
            total += batch_loss.detach()
        with torch.no_grad():
            validation_loss = loss(held_out, pair_weight=0).item()
            embedded = network(held_out[:, 0, :columns])
        collapsed = bool((embedded == embedded[0]).all())
        step, train_loss = (check + 1) * between_checks, total.item() / between_checks
        history.append(Check(step, train_loss, validation_loss, collapsed))
        if not math.isfinite(train_loss):
            raise SettingsError("training diverged; lower train.learning_rate")
        if collapsed:  # one long step can silence a whole layer, and no gradient then revives it
            network.load_state_dict(best_state)
            optimiser.state.clear()
            optimiser.param_groups[0]["max_lr"] /= _SLOWING
        elif validation_loss <= history[best].validation_loss:
            best, best_state = check, copy.deepcopy(network.state_dict())
        if on_check:
            on_check(history[-1], snapshot())
    network.load_state_dict(best_state)
    return network.export(), history


def _batches(
    shards: Iterable[np.ndarray], size: int, device: torch.device, seed: int
) -> Iterator[Tensor]:
    shuffler = np.random.default_rng(seed)
    for shard in shards:
        shuffled = torch.from_numpy(shard[shuffler.permutation(len(shard))])
        if device.type == "cuda":
            shuffled = shuffled.pin_memory().to(device, non_blocking=True)
        yield from shuffled.tensor_split(max(len(shard) // size, 1))
