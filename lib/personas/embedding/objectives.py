"""What the encoders are trained to lower."""

from torch import Tensor
from torch.nn import functional


def contrastive(left: Tensor, right: Tensor, positive: Tensor, margin: float) -> Tensor:
    """Pull positive pairs together, and push negative ones at least `margin` apart."""
    squared = (left - right).square().sum(dim=-1)
    shortfall = (margin - (squared + 1e-9).sqrt()).relu()
    return (positive * squared + (1 - positive) * shortfall.square()).mean()


def residual_loss(predicted: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """Absolute error on each end's signed residuals, rounded off near zero."""
    errors = functional.smooth_l1_loss(predicted, targets, beta=0.1, reduction="none").mean(dim=-1)
    return (errors * weight).sum() / weight.sum()


def distances(queries: Tensor, candidates: Tensor) -> Tensor:
    lengths = queries.square().sum(dim=1, keepdim=True) + candidates.square().sum(dim=1)
    return lengths.addmm(queries, candidates.T, alpha=-2).clamp_min(1e-6).sqrt()


def crps(outcomes: Tensor, weights: Tensor, truth: Tensor) -> Tensor:
    """For each row of weights, how far that distribution over sorted outcomes is from the truth.

    The continuous ranked probability score: the expected miss, less half the expected spread.
    """
    below = weights.cumsum(dim=1)[:, :-1]
    miss = (weights * (outcomes - truth[:, None]).abs()).sum(dim=1)
    return miss - (below * (1 - below) * outcomes.diff()).sum(dim=1)
