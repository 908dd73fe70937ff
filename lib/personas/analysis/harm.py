"""What a batch is likely to lose, and the columns to blame, before any of its labels have come."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from personas.selection.predictor import Predictor


@dataclass(frozen=True)
class Harm:
    loss_ratio: float  # as a multiple of the validation rows' loss
    moved: str = ""  # the names of columns
    broken: str = ""


def foresee(
    predictor: Predictor, features: np.ndarray, raw: pd.DataFrame, expected_loss: float
) -> Harm:
    """From some rows of the batch, and the mean `expected_loss` of them all."""
    selector, known = predictor.selector, predictor.inputs.encoding.features
    ratio = expected_loss / (selector.decision.usual_loss or np.nan)
    if not (monitor := selector.monitor):
        return Harm(ratio)
    # Every batch has new dates, and a text has no one value.
    watched = {
        at: np.nan if each.levels else each.low / (each.low - each.high)
        for at, each in enumerate(known)
        if each.column.kind != "date" and each.part != "text"
    }
    changes = monitor.changes(features, raw, watched)
    if changes.broken and selector.space.task.has_predictions:
        losses = partial(predictor.losses, label=monitor.label)
        ratio = np.fmax(ratio, monitor.harm(features, raw, changes.broken, losses))
    titles: dict[int | str, str] = {at: known[at].column.title for at in watched}
    titles |= {column.slot: column.name for column in predictor.inputs.raw}
    moved, broken = (
        ", ".join(dict.fromkeys(titles[key] for key in each))
        for each in (changes.moved, changes.broken)
    )
    return Harm(float(ratio), moved, broken)
