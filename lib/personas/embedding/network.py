"""Define the Siamese networks in PyTorch: one encoder that both ends of every pair go through."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from personas.embedding.encoder import BINS, Encoder

_CHANNELS, _NEIGHBOUR_CHANNELS = 2, 4


class Curves(nn.Module):
    """Learn a piecewise-linear map for each column, over its quantile bins."""

    def __init__(self, columns: int, channels: int = _CHANNELS, unseen: Sequence[int] = ()) -> None:
        super().__init__()
        self.seen = nn.Buffer(torch.ones(columns, 1, 1), persistent=False)
        self.seen[list(unseen)] = 0
        # Learning steps, not heights, keeps neighbouring bins alike until the data parts them.
        self.steps = nn.Parameter(0.3 * torch.randn(columns, BINS + 2, channels))
        self.slope = nn.Parameter(0.3 * torch.randn(columns, 1, channels) + torch.eye(channels)[0])

    def heights(self) -> Tensor:
        heights = (0.3 * self.steps + 3 / BINS * self.slope).cumsum(dim=1)
        return (heights - heights.mean(dim=1, keepdim=True)) * self.seen

    def forward(self, places: Tensor) -> Tensor:
        # Rows go last, so that the gradient adds up one column at a time, in the cache.
        heights, places = self.heights().mT.contiguous(), places.T.contiguous()[:, None]
        below = places.long()
        at = below.expand(-1, heights.shape[1], -1)
        start, rise = heights.gather(2, at), heights.diff().gather(2, at)
        return torch.addcmul(start, rise, places - below).flatten(0, 1).T


class Network(nn.Module):
    """With `targets`, the encoder is binned and a linear head predicts them from the embedding."""

    def __init__(self, columns: int, layers: list[int], targets: int) -> None:
        super().__init__()
        self.curves = Curves(columns) if targets else None
        self.head = nn.Linear(layers[-1], targets) if targets else None
        widths = [columns * _CHANNELS if targets else columns, *layers]
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(widths))

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs if self.curves is None else self.curves(inputs)
        for position, layer in enumerate(self.layers):
            values = layer(values.relu() if position else values)
        return values

    def export(self) -> Encoder:
        return Encoder(
            weights=[_array(layer.get_parameter("weight")) for layer in self.layers],
            biases=[_array(layer.get_parameter("bias")) for layer in self.layers],
            curves=None if self.curves is None else _array(self.curves.heights()),
        )


class NeighbourNetwork(nn.Module):
    """A linear map of the curves finds the metric, and hidden layers beside it bend that."""

    def __init__(
        self, columns: int, layers: list[int], unseen: Sequence[int] = (), sharpness: float = 1
    ) -> None:
        super().__init__()
        self.curves = Curves(columns, _NEIGHBOUR_CHANNELS, unseen)
        self.shortcut = nn.Linear(columns * _NEIGHBOUR_CHANNELS, layers[-1], bias=False)
        self.hidden = Network(columns * _NEIGHBOUR_CHANNELS, layers, targets=0)
        self.log_scale = nn.Parameter(torch.tensor(math.log(sharpness)))

    def forward(self, inputs: Tensor) -> Tensor:
        bent = self.curves(inputs)
        return (self.shortcut(bent) + self.hidden(bent)) * self.log_scale.exp()

    def export(self) -> Encoder:
        plain, scale = self.hidden.export(), _array(self.log_scale.exp())
        return Encoder(
            weights=[*plain.weights[:-1], plain.weights[-1] * scale],
            biases=[*plain.biases[:-1], plain.biases[-1] * scale],
            curves=_array(self.curves.heights()),
            shortcut=_array(self.shortcut.weight) * scale,
        )


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().astype(np.float64)
