"""Store a trained model as the run's next version, and publish it unless it is worse."""

from personas.filesystem import files
from personas.model.predictor import Predictor
from personas.monitoring.holdout import Holdout
from personas.monitoring.revising import revised
from personas.store import model_files, publishing
from personas.tasks.splits import SPLITS
from personas.training import gaps
from personas.training.context import Context, Facts
from personas.training.succession import Successor
from personas.updating import ledger, outcome_rows, signatures


def publish(context: Context, trained: Predictor, prices: dict[str, float], facts: Facts) -> Facts:
    """Store the model, and publish it unless it is worse.

    The model first takes in any late labels or outcomes. `facts` describe its index.
    """
    run, settings = context.run, context.settings
    target = settings.data.label or ("-scores" if settings.data.scores else "-costs")
    target = ledger.target_of(target, settings.has_classes)
    labels = ledger.of_labels(context.engine, run, target, trained.inputs.id)
    penalties = {name: settings.select.cost_weight * price for name, price in prices.items()}
    successor = Successor(context, trained.as_measured(), _holdout(context), penalties, labels.rows)
    stamp = labels.version
    described = {
        "origin": files.stamp([context.origin, stamp]) if stamp else context.origin,
        "target": target,
        "loss": settings.loss or "absolute",
        "validation_error": successor.holdout.mean(successor.losses),
        "index": facts,
        "settings": settings.model_dump(mode="json"),
        "late_labels": stamp,
    }
    predictor = successor.with_late_labels(trained)
    if settings.data.performance and (outcomes := ledger.of_outcomes(context.engine, run)).rows:
        late, _ = outcome_rows.collected(outcomes.rows, trained, context.scratch)
        predictor, stamp = revised(trained, late, settings), outcomes.version
        described |= {"origin": files.stamp([context.origin, stamp]), "late_outcomes": stamp}
    rows, count = context.table("rows"), context.rows_in(*SPLITS)
    seen = signatures.seen_in(rows, context.inputs, count, bool(trained.measured))
    version = model_files.save(run.models, predictor, seen, described)
    for file in model_files.all_files(model_files.manifest(run.models, version)):
        context.note(file)
    outcome = publishing.publish_unless_worse(run, version, successor.compare)
    return {"model": version, **outcome}


def _holdout(context: Context) -> Holdout:
    """Return the rows on which the old and the new model are compared, with a log's gaps filled.

    With its gaps left as failures, a log would favour the model most like its logger.
    """
    holdout: Holdout = context.run.part("holdout").get()
    if not (not_run := gaps.stored(context)):
        return holdout
    return holdout.filled(not_run, context.inputs, bool(context.settings.data.scores))
