"""Index the train rows, decide what is served, and publish the model."""

import numpy as np

from personas.errors import SettingsError
from personas.model.predictor import Predictor
from personas.training import deciding, indexing, publishing
from personas.training.context import Context, Facts
from personas.training.training_rows import RunData


def perform(context: Context) -> Facts:
    data, prices = RunData(context), _prices(context)
    train = context.table_to_map("errors", "train")
    context.write_table("embeddings", indexing.embed(train, context.run.part("space")))
    model, facts = _model(data, np.array(list(prices.values())))
    stored = publishing.publish(context, model, prices, facts)
    decision = model.selector.decision
    decided = {"serves": decision.serves, "validation_losses": decision.losses}
    return {"fell_back": model.selector.policy.pick is None, **decided, **stored, **facts}


def _model(data: RunData, prices: np.ndarray) -> tuple[Predictor, Facts]:
    """Fit the selector, and decide what it serves. Its index of the train rows ends with this."""
    fitted = indexing.fitted_selector(data, prices)
    model, measurements = deciding.decided(data, fitted)
    measurements.keep(data.context)
    return model, fitted.facts


def _prices(context: Context) -> dict[str, float]:
    costs = context.settings.select.costs or context.current["fit"]["microseconds"]
    if unpriced := set(context.algorithms) - set(costs):
        raise SettingsError(f"select.costs lacks {', '.join(sorted(unpriced))}; give all or none")
    return {name: costs[name] for name in context.algorithms}
