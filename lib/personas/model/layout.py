"""Lay out what a model says of some rows as the columns of a selection."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.features import exposure
from personas.features.decoding import Decoder
from personas.reasons import wording
from personas.routing import schedules
from personas.tasks.examples import has_answer
from personas.tasks.task import Classification

if TYPE_CHECKING:
    from personas.model.predictor import Predictor, Served

_OF_THE_ROW = ["persona", "remoteness", "unusual"]  # known even if no algorithm answers


def columns(model: "Predictor") -> dict[str, pa.DataType]:
    """Return the selection's columns, with their types."""
    selector, limits = model.selector, model.limits
    optional = {
        "expected_cost": (pa.float64(), selector.budgeting),
        "schedule": (schedules.COLUMN_TYPE, selector.scheduler),
        "expected_payoff": (pa.float64(), model.decision_rule.payoff is not None),
        "propensity": (pa.float64(), limits.exploration),
        exposure.COLUMN: (pa.float64(), model.inputs.exposure),
        "quantiles": (pa.map_(pa.string(), pa.float64()), limits.quantiles),
        "reasons": (wording.COLUMN_TYPE, limits.reasons),
    }
    usual = selector.space.task.columns(selector.space.inputs.sees_predictions)
    return usual | {name: kind for name, (kind, applies) in optional.items() if applies}


def table(
    model: "Predictor", served: "Served", features: np.ndarray, raw: pd.DataFrame
) -> pd.DataFrame:
    """Return the selection for the rows that have these features and raw columns."""
    wanted, amount = columns(model), model.inputs.exposures(raw)
    found = _answers(model, served)
    if model.inputs.exposure:
        found |= {name: found[name] * amount for name in exposure.TOTALS if name in wanted}
        found[exposure.COLUMN] = amount
    if served.quantiles is not None:
        levels, rows = list(map(str, model.limits.quantiles)), served.quantiles * amount[:, None]
        found["quantiles"] = [dict(zip(levels, row, strict=True)) for row in rows.tolist()]
    if attribution := model.limits.attribution:
        explained = _explained_class(model, served.estimate)
        effects = attribution.effects(model.inputs, features, raw, served.estimate, explained)
        given = model.inputs, model.decoder or Decoder(model.inputs.encoding, {}), features, raw
        found["reasons"] = wording.largest(effects * amount[:, None], model.limits.reasons, *given)
    frame = pd.DataFrame({name: found[name] for name in wanted})
    if (silent := ~has_answer(served.prediction)).any():
        frame.loc[silent, frame.columns.difference(_OF_THE_ROW)] = None
    return frame


def _answers(model: "Predictor", served: "Served") -> dict[str, Any]:
    task, names = model.selector.space.task, np.array(model.pool.names, object)
    found = vars(served.selection) | {
        "algorithm": names[served.choice],
        "prediction": task.shown(served.prediction),
        "blend": None if served.blend is None else task.shown(served.blend),
        "estimate": task.shown(served.estimate) if task.has_predictions else names[served.source],
        "estimate_from": _origins(model, served),
        "expected_loss": served.expected_loss,
        "expected_cost": served.expected_cost,
        "propensity": served.propensity,
    }
    if served.schedules:
        found["schedule"] = served.schedules.named(names)
    if not task.has_predictions:
        found["ranking"] = names[served.selection.ranking].tolist()
    if isinstance(task, Classification):
        rule = model.decision_rule
        found["estimate"] = np.array(task.classes, object)[rule.choose(served.estimate)]
        if rule.payoff is not None:
            found["expected_payoff"] = rule.expected(served.estimate)
        found["probabilities"] = task.in_full(served.estimate)
        found["classes"] = task.sets(
            served.estimate, model.selector.decision.in_set(served.estimate)
        )
    return found


def _origins(model: "Predictor", served: "Served") -> np.ndarray:
    """Name what produced each estimate, which need not be the pick."""
    if served.source is None:
        return np.full(len(served.choice), model.selector.decision.serves, object)
    names = np.array(model.pool.names, object)[served.source]
    return names + ", corrected" if model.overlay and model.overlay.corrector else names


def _explained_class(model: "Predictor", estimate: np.ndarray) -> np.ndarray:
    """Return for each row the positive class, or else the chosen one. A number has only 0."""
    if estimate.ndim > 1 and model.decision_rule.positive is None:
        return model.decision_rule.choose(estimate)
    return np.full(len(estimate), model.decision_rule.positive or 0)
