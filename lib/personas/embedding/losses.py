"""Define the losses that the encoders are trained to lower."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from personas.tasks.losses import Loss, NumberLoss

# Scores a distribution, given as sorted outcomes and their weights, against the truth.
ScoringRule = Callable[[Tensor, Tensor, Tensor], Tensor]

_MEAN_WEIGHT = 0.1
_LEAST_SHARE = 1e-3


def contrastive(left: Tensor, right: Tensor, positive: Tensor, margin: float) -> Tensor:
    """Pull positive pairs together, and push negative ones at least `margin` apart."""
    squared = (left - right).square().sum(dim=-1)
    shortfall = (margin - (squared + 1e-9).sqrt()).relu()
    return (positive * squared + (1 - positive) * shortfall.square()).mean()


def residual_loss(predicted: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """Return the absolute error on each end's signed residuals, rounded off near zero."""
    errors = functional.smooth_l1_loss(predicted, targets, beta=0.1, reduction="none").mean(dim=-1)
    return (errors * weight).sum() / weight.sum()


def distances(queries: Tensor, candidates: Tensor) -> Tensor:
    return torch.cdist(queries, candidates, compute_mode="use_mm_for_euclid_dist")


def crps(outcomes: Tensor, weights: Tensor, truth: Tensor, tilt: float = 0) -> Tensor:
    """Score each row's weighted, sorted outcomes by their distance from the truth.

    The continuous ranked probability score: the expected miss, less half the expected spread. It is
    the mean pinball loss over all quantiles, and a `tilt` of up to 1 favours the high ones.
    """
    misses = outcomes - truth[:, None]
    if not tilt:
        # The score is quadratic in the weights. Its slope costs far less than autograd would.
        fixed, heights = weights.detach(), outcomes - outcomes[..., outcomes.shape[-1] // 2, None]
        below, total = fixed.cumsum(dim=1), (fixed * heights).cumsum(dim=1)
        spreads = below.mul_(2).sub_(1).mul_(heights).sub_(total, alpha=2).add_(total[:, -1:])
        slope = misses.abs_().sub_(spreads)
        return torch.linalg.vecdot(weights, slope) + torch.linalg.vecdot(fixed, spreads) / 2
    # Each outcome is the quantile for a range of levels, whose middle stands for them all.
    level = weights.cumsum(dim=1) - weights / 2
    pinball = misses * ((misses > 0).float() - level)
    return 2 * (weights * (1 + tilt * (2 * level - 1)) * pinball).sum(dim=1)


def scoring_rule(loss: Loss) -> ScoringRule:
    """Return the function by which the encoder's neighbours are scored in training.

    The rule scores the whole distribution, and leans to the part that the loss asks for.
    """
    if not isinstance(loss, NumberLoss):
        return _surprise
    return _with_mean if loss.quantile is None else partial(crps, tilt=2 * loss.quantile - 1)


def _with_mean(outcomes: Tensor, weights: Tensor, truth: Tensor) -> Tensor:
    missed = (weights * outcomes).sum(dim=1) - truth
    return crps(outcomes, weights, truth) + _MEAN_WEIGHT * missed.square()


def _surprise(outcomes: Tensor, weights: Tensor, truth: Tensor) -> Tensor:
    """Return the log loss.

    The floor keeps a query whose class is not in the batch from ruling it.
    """
    return -((weights * (outcomes == truth[:, None])).sum(dim=1) + _LEAST_SHARE).log()
