"""Define the Siamese networks in PyTorch: one encoder that both ends of every pair go through."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from personas.embedding.encoder import BINS, RESOLUTIONS, Binning, Encoder

_CHANNELS, _LEVEL_CHANNELS = 2, 16


class Curves(nn.Module):
    """Learn a piecewise-linear map for each column, over its quantile bins."""

    def __init__(self, columns: int, channels: int = _CHANNELS, unseen: Sequence[int] = ()) -> None:
        super().__init__()
        self.width = columns * channels  # of its output
        self.seen = nn.Buffer(torch.ones(columns, 1, 1), persistent=False)
        self.seen[list(unseen)] = 0
        # Learning steps, not heights, keeps neighbouring bins alike until the data parts them.
        self.steps = nn.Parameter(0.3 * torch.randn(columns, BINS + 2, channels))
        self.slope = nn.Parameter(0.3 * torch.randn(columns, 1, channels) + torch.eye(channels)[0])

    def heights(self) -> Tensor:
        heights = (0.3 * self.steps + 3 / BINS * self.slope).cumsum(dim=1)
        return (heights - heights.mean(dim=1, keepdim=True)) * self.seen

    def forward(self, places: Tensor) -> Tensor:
        return _bent(places, self.heights().mT.contiguous())

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the fields of an `Encoder` that stand for this layer."""
        return {"curves": _array(self.heights())}


class FineCurves(nn.Module):
    """Read a large table's row: curves for its columns, and a vector for each of its levels.

    A curve is the sum of a coarse one and ever finer ones. The coarse one learns the trend from
    few steps, and the finest can still tell one day from the next.
    """

    def __init__(
        self, binning: Binning, channels: int, unseen: Sequence[int] = (), stretching: float = 0
    ) -> None:
        """Start the curves and the levels' vectors.

        With `stretching`, each column also learns a scale, so many times as fast as the rest.
        """
        super().__init__()
        self.columns, bins = len(binning.edges), binning.edges.shape[1] - 1
        self.width = self.columns * channels + len(binning.categories) * _LEVEL_CHANNELS
        self.seen = nn.Buffer(torch.ones(self.columns, 1, 1), persistent=False)
        self.seen[list(unseen)] = 0
        self.line = nn.Parameter(torch.randn(self.columns, channels, 1) * torch.tensor([-1, 1]))
        self.bends = nn.ParameterList(
            torch.zeros(self.columns, channels, each + 1) for each in RESOLUTIONS if each <= bins
        )
        self.log_stretch, self.stretching = nn.Parameter(torch.zeros_like(self.seen)), stretching
        self.vectors = nn.Parameter(0.1 * torch.randn(binning.level_starts[-1], _LEVEL_CHANNELS))

    def heights(self) -> Tensor:
        """Return (columns, channels, bins + 2). The last height only closes the last bin."""
        total: Tensor = self.line
        for finer in self.bends:
            bins = finer.shape[2] - 1
            parts = bins // (total.shape[2] - 1)
            steps = torch.arange(parts, device=total.device) / parts
            between = total[..., :-1, None] + total.diff()[..., None] * steps
            # A fine bin sees few rows, so its steps are mostly noise and must be shorter.
            damped = finer * math.sqrt(RESOLUTIONS[0] / bins)
            total = damped + torch.cat([between.flatten(2), total[..., -1:]], dim=2)
        scale = self.seen * (self.stretching * self.log_stretch).exp()
        return functional.pad(total * scale, (0, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        places, levels = inputs[:, : self.columns], inputs[:, self.columns :].long()
        vectors = self.vectors.index_select(0, levels.flatten()).view(len(inputs), -1)
        return torch.cat([_bent(places, self.heights()), vectors], dim=1)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the fields of an `Encoder` that stand for this layer."""
        parts = {"curves": self.heights().mT.contiguous(), "vectors": self.vectors}
        return {name: part.numpy(force=True).copy() for name, part in parts.items()}


def _bent(places: Tensor, heights: Tensor) -> Tensor:
    """Read curves of the shape (columns, channels, edges) at places of (rows, columns)."""
    # Rows go last, so that the gradient adds up one column at a time, in the cache.
    places = places.T.contiguous()[:, None]
    below = places.long()
    at = below.expand(-1, heights.shape[1], -1)
    start, rise = heights.gather(2, at), heights.diff().gather(2, at)
    return torch.addcmul(start, rise, places - below).flatten(0, 1).T


class Network(nn.Module):
    """Hold the encoder in PyTorch, for training.

    With `targets`, the encoder is binned and a linear head predicts them from the embedding.
    """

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


class CurveNetwork(nn.Module):
    """Add a linear map of the curves, which finds an encoder's metric, to hidden layers on them."""

    def __init__(
        self, curves: Curves | FineCurves, layers: list[int], sharpness: float = 1
    ) -> None:
        super().__init__()
        self.curves = curves
        self.shortcut = nn.Linear(curves.width, layers[-1], bias=False)
        self.hidden = Network(curves.width, layers, targets=0)
        self.log_scale = nn.Parameter(torch.tensor(math.log(sharpness)))

    def forward(self, inputs: Tensor) -> Tensor:
        bent = self.curves(inputs)
        return (self.shortcut(bent) + self.hidden(bent)) * self.log_scale.exp()

    def export(self) -> Encoder:
        plain, scale = self.hidden.export(), _array(self.log_scale.exp())
        return Encoder(
            weights=[*plain.weights[:-1], plain.weights[-1] * scale],
            biases=[*plain.biases[:-1], plain.biases[-1] * scale],
            shortcut=_array(self.shortcut.weight) * scale,
            **self.curves.arrays(),
        )


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Run torch on one thread. Its steps are too short to share, and its rounding would vary."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # the moments of idle weights decay into numbers that are slow
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().astype(np.float64)
