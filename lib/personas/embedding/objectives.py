"""The losses on a batch of pairs."""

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
