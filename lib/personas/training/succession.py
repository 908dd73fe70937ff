"""Compare a retrained model with the published one, on rows that neither has learnt from."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from personas.engine import Table
from personas.ensemble.decision import Decision
from personas.errors import RunError
from personas.filesystem.files import StoredFile
from personas.model.outcome_overlay import OutcomeOverlay
from personas.model.predictor import Predictor, estimates
from personas.monitoring.holdout import Holdout
from personas.store import model_files
from personas.store.publishing import Comparison
from personas.training.context import Context
from personas.updating import late_rows
from personas.updating.late_rows import Late
from personas.updating.signatures import Signatures

log = logging.getLogger(__name__)

_FEWEST_FAIR_ROWS = 20
_TRIAL_ROWS, _MOST_TRIAL_ROWS = 200, 10_000
_FEWEST_TELLING_ROWS, _TELLING = 5, 2  # so few rows count only if the loss is that many times worse


def with_same_positive(decision: Decision, context: Context) -> Decision:
    """Keep the positive class of the published model.

    If the other class became the rarer, a scheduled `--threshold` would change its meaning.
    """
    classes = context.inputs.classes
    if len(classes) != 2 or context.settings.select.positive is not None:
        return decision
    with suppress(RunError):  # nothing is published, or it cannot be opened
        published = model_files.manifest(context.run.models)
        named = model_files.record(published).get("settings", {}).get("select", {}).get("positive")
        if named is None and model_files.inputs(published).classes == classes:
            positive = model_files.load(published).decision_rule.positive
            return replace(decision, given_rule=replace(decision.rule, positive=positive))
    return decision


@dataclass(frozen=True)
class Successor:
    context: Context
    model: Predictor  # as measured
    holdout: Holdout
    penalties: dict[str, float]
    table: Table | None  # the late labels

    @cached_property
    def losses(self) -> np.ndarray:
        return self._holdout_losses(self.model)

    @cached_property
    def late(self) -> Late | None:
        return self._late_for(Signatures.of_rows(self.context.table("rows"), self.model.inputs))

    def with_late_labels(self, served: Predictor) -> Predictor:
        """Add the late labels that the model to be served has not learnt from."""
        rows = self.context.table("rows")
        late = self.late
        if late and served.measured:
            late = self._late_for(Signatures.of_rows(rows, served.inputs, is_complete=True))
        return late.added_to(served, self.context.settings) if late else served

    def compare(self, published: StoredFile) -> Comparison | None:
        return self._on_late_rows(published) or self._on_holdout(published)

    def _late_for(self, signatures: Signatures) -> Late | None:
        if self.table is None:
            return None
        settings = self.context.settings
        rows = self.context.scratch.stash(late_rows.encoded(self.table, signatures, settings))
        return late_rows.collected(rows, signatures.record, settings)

    def _on_late_rows(self, published: StoredFile) -> Comparison | None:
        """Compare the two models on the newest late labels.

        Each model gets all the late labels but the newest, and is tried on those.
        """
        context, ours = self.context, self.late
        if ours is None or (old := _comparable(published)).selector.indexed.labels is None:
            return None
        theirs = self._late_for(Signatures.of_model(context.run, published, context.scratch))
        assert theirs
        is_fair = pd.Index(ours.ids).isin(theirs.ids)
        if is_fair.sum() < _FEWEST_TELLING_ROWS:
            return None
        fair = ours.rows[is_fair]
        # The new model needs some of them, since its update consists of these rows alone.
        most = np.clip(len(fair) // 2, _FEWEST_FAIR_ROWS, _MOST_TRIAL_ROWS)
        newest = fair.newest(min(_TRIAL_ROWS, max(len(fair) // 4, _FEWEST_FAIR_ROWS)))
        trial = ours.ids[is_fair][newest][np.argsort(fair.keys[newest])[:most]]
        current, new = (
            self._trial_loss(*each, trial) for each in ((old, theirs), (self.model, ours))
        )
        if len(trial) < _FEWEST_FAIR_ROWS and new < _TELLING * current:
            return None
        return Comparison(current, new, len(trial), "error on the newest late labels")

    def _trial_loss(self, model: Predictor, late: Late, trial: np.ndarray) -> float:
        model = late.added_to(model, self.context.settings, but=trial)
        rows = late.rows[pd.Index(late.ids).isin(trial)]
        served = model.serve(rows.features, rows.raw)
        # Classes are numbered by each model in its own way.
        task = (model if model.inputs.classes else self.model).selector.space.task
        losses = np.ma.masked_invalid(task.loss(rows.label, estimates(served)))
        charged = losses.filled(losses.max()) + model.charges(served, self.penalties)
        return float(np.average(charged, weights=rows.weight))

    def _on_holdout(self, published: StoredFile) -> Comparison | None:
        context, holdout, facts = self.context, self.holdout, model_files.record(published)
        name, inputs = model_files.version_of(published), model_files.inputs(published)
        if holdout.can_try(inputs):
            # Rows that the old model learnt from would flatter it.
            keys = holdout.keys_for(inputs)
            fair = model_files.never_learnt(published, keys, holdout.keys, as_measured=True)
            if fair.sum() >= _FEWEST_FAIR_ROWS:
                theirs = self._holdout_losses(_comparable(published))
                means = holdout.mean(theirs, fair), holdout.mean(self.losses, fair)
                return Comparison(*means, int(fair.sum()))
        if facts.get("loss", "absolute") != (context.settings.loss or "absolute"):
            log.info(
                f"Model {name} has another loss and cannot be tried, so the two are not compared"
            )
            return None
        log.info(
            f"Model {name} cannot be tried on the new validation rows; its own figure stands in"
        )
        return Comparison(facts["validation_error"], holdout.mean(self.losses), 0)

    def _holdout_losses(self, model: Predictor) -> np.ndarray:
        return self.holdout.losses(model, self.model.selector.space.task, self.penalties)


def _comparable(published: StoredFile) -> Predictor:
    """Load the published model in the form in which it can be compared with the new one.

    The new model is tried as it was measured, so the old one must not have more rows either.
    """
    model = model_files.load(published)
    has_more = model.measured or isinstance(model.overlay, OutcomeOverlay)
    return model.as_measured() if has_more else model
