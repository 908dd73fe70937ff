"""Refuse what a model of format 2 or 3 cannot do, since it lacks the figures or the labels."""

from personas.errors import RunError, SettingsError
from personas.model.predictor import Predictor

_NEEDS = "needs a model of this release; run personas index --force"


def require_usual_loss(model: Predictor) -> None:
    if model.selector.decision.usual_loss is None:
        raise SettingsError(f"--max-loss {_NEEDS}")


def require_updatable(model: Predictor) -> None:
    lacks_rows = model.selector.monitor is None and not model.selector.space.task.has_predictions
    if model.selector.indexed.labels is None or lacks_rows:
        raise RunError(f"update {_NEEDS}")
