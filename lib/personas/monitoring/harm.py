"""Foresee what a batch will lose, and the columns to blame, before any of its labels have come."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from personas.model.predictor import Predictor
from personas.monitoring.monitor import Breakage, Losses


@dataclass(frozen=True)
class Harm:
    loss_ratio: float  # as a multiple of the validation rows' loss
    moved: str = ""  # the names of columns
    broken: str = ""


def foresee(
    predictor: Predictor,
    features: np.ndarray,
    raw: pd.DataFrame,
    expected_loss: float,
    recent_loss: float | None = None,
) -> Harm:
    """Foresee the harm from some rows of the batch, and the mean `expected_loss` of them all.

    The `recent_loss` on late labels counts too. By default it is the one that the model stores.
    """
    if recent_loss is None and predictor.overlay:
        recent_loss = predictor.overlay.recent_loss
        expected_loss *= predictor.overlay.relief
    usual = predictor.selector.decision.usual_loss or np.nan
    ratio = np.maximum(expected_loss, recent_loss or 0) / usual
    if not (monitor := predictor.selector.monitor):
        return Harm(ratio)
    changes = monitor.changes(features, raw, predictor.inputs)
    ratio = np.fmax(ratio, harm_of(predictor, features, raw, changes.broken))
    broken = dict.fromkeys(each.title for each in changes.broken)
    return Harm(float(ratio), ", ".join(changes.moved), ", ".join(broken))


def harm_of(
    predictor: Predictor, features: np.ndarray, raw: pd.DataFrame, broken: list[Breakage]
) -> float:
    """Return the factor by which that damage multiplies the loss.

    NaN if there is none, or no way to tell.
    """
    if not broken:
        return np.nan
    trained = predictor.as_measured()  # the monitor's labels may be out of date for any other
    monitor, has_label = trained.selector.monitor, trained.selector.space.task.has_predictions
    if not (monitor and (has_label or monitor.errors is not None)):
        return np.nan

    losses: Losses = partial(trained.losses, label=monitor.label)
    if monitor.errors is not None:
        losses = partial(trained.regrets, errors=monitor.errors)
    return monitor.harm(features, raw, broken, losses)
