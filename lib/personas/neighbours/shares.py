"""Find how far the neighbours should move the blend from the base model's estimate."""

from collections.abc import Sequence

import numpy as np

from personas.neighbours.neighbourhoods import Neighbourhoods
from personas.neighbours.policy import Policy
from personas.tasks.losses import ClassLoss, LogLoss
from personas.tasks.significance import supported_share


def neighbour_share(
    chunks: Sequence[Neighbourhoods],
    policy: Policy,
    label: np.ndarray,
    weight: np.ndarray,
    block: np.ndarray,
    confidence: float,
) -> float:
    """Return the share that these rows support. None of them may be its own neighbour."""
    start, end = (
        np.concatenate([np.asarray(near.blend(policy.blend, each)) for near in chunks])
        for each in (policy.but(neighbour_share=0), policy.but(neighbour_share=1))
    )
    loss = chunks[0].loss
    smooth = LogLoss() if isinstance(loss, ClassLoss) else loss  # a count of errors is too rough
    return supported_share(
        lambda share: smooth(label, start + share * (end - start)), weight, block, confidence
    )
