"""Use a trained model on new rows. Nothing here claims the run, so training never blocks it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from personas import caps
from personas.config import Settings
from personas.engine import Engine, Scratch, Table
from personas.errors import DriftError, PersonasError, SettingsError
from personas.filesystem import catalog
from personas.filesystem.files import StoredFile
from personas.ingest import sources
from personas.ingest.source import Source
from personas.model.constraints import Constraints
from personas.monitoring import drift
from personas.serving import outputs, selecting
from personas.serving.selecting import NewRows, Selecting
from personas.serving.workspace import serving_scratch
from personas.store import model_files
from personas.store.legacy import abilities
from personas.store.run_folder import RunFolder
from personas.updating import late_rows, ledger
from personas.updating.signatures import Signatures

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    source: str
    output: str
    keep: Sequence[str] = ()
    all_predictions: bool = False
    where: str | None = None
    batch: str | None = None
    max_drift: float | None = None
    allow_empty: bool = False
    constraints: Constraints = field(default_factory=Constraints)
    max_loss: float | None = None
    shadow: StoredFile | None = None  # a challenger


def select(engine: Engine, run: RunFolder, model: StoredFile, request: Request) -> None:
    predictor, output, batch = model_files.load(model), request.output, request.batch
    drift_table, skipped_table, shadow_table = (
        catalog.beside(output, name) for name in ("drift", "skipped_lines", "shadow")
    )
    if request.max_loss is not None:
        abilities.require_usual_loss(predictor)
    for table in (output, shadow_table) if request.shadow else (output,):
        outputs.check_selection_table(engine, table, batch)
    if catalog.is_name(output):
        outputs.existing_columns(engine, drift_table, {"model", "pick_shift"}, "drift figures")
        outputs.existing_columns(engine, skipped_table, {"kind", "file", "text"}, "skipped lines")

    csv = predictor.inputs.csv_settings(run.settings.csv)
    with serving_scratch(engine, run, output) as scratch, engine.heartbeat():
        with sources.unchanged(request.source):
            source = sources.open_source(request.source, csv, scratch)
            if request.where:
                hints = source.hints(run.settings.columns, predictor.inputs.types)
                hints = predictor.inputs.with_learnt(hints, source.names)
                source = engine.filtered(source, request.where, hints)
            chosen, answered = _selected(source, model, request, run.settings, scratch)
            shadowed = _in_shadow(source, request, run.settings, scratch)
        _check_budget(answered, request.constraints.budget)
        found = drift.measure(answered, predictor, _recent_loss(run, model, scratch))
        if found.rows:
            log.info(f"Drift {found.size:.3f}: {found}")
            _guard(found, request)
        elif not request.allow_empty:
            outputs.check_nothing_is_erased(engine, output, batch)
        outputs.mark(output)
        if not catalog.is_name(output):
            engine.prove_shared(output)
        version = model_files.version_of(model)
        with outputs.in_turn(run, output):
            engine.write(chosen, output, batch)
            engine.write(engine.small_table(found.table(version)), drift_table, batch)
            if source.set_aside and (source.skipped or engine.is_table(skipped_table)):
                engine.write(source.set_aside, skipped_table, batch)
                log.info(f"Skipped lines are in the Delta table {skipped_table}")
            _write_shadow(engine, shadowed, shadow_table, batch)
    log.info(f"Wrote {found.rows:,} selections by model {version} to {output}")
    if (rule := request.constraints.decision_rule(predictor)).threshold is not None:
        name = predictor.inputs.classes[rule.positive or 0]
        log.info(f"estimate is {name!r} where its probability is {rule.threshold:g} or more")


def _selected(
    source: Source, model: StoredFile, request: Request, settings: Settings, scratch: Scratch
) -> tuple[Table, Table]:
    asked = Selecting(model, request.constraints, request.all_predictions)
    new = NewRows.of(source, asked.inputs, request.keep, settings)
    return selecting.select(new, asked, scratch)


def _in_shadow(
    source: Source, request: Request, settings: Settings, scratch: Scratch
) -> Table | None:
    """Return the challenger's selections, if there is one and it can take the rows.

    A challenger that cannot take the rows must not hold up the model that is served.
    """
    if request.shadow is None:
        return None
    try:
        return _selected(source, request.shadow, request, settings, scratch)[0]
    except PersonasError as error:
        log.warning(f"Model {model_files.version_of(request.shadow)} is not run in shadow: {error}")
        return None


def _write_shadow(engine: Engine, shadowed: Table | None, table: str, batch: str | None) -> None:
    if shadowed is not None:
        outputs.mark(table)
        engine.write(shadowed, table, batch)
        log.info(f"The challenger's selections are in {table}")
    elif outputs.is_selection_table(engine, table):  # they would pass for this batch's
        engine.delete_batch(table, batch)


def _recent_loss(run: RunFolder, model: StoredFile, scratch: Scratch) -> float | None:
    """Return the loss on the late labels that came after this model was stored."""
    facts, predictor = model_files.record(model), model_files.load(model)
    labels = ledger.of_labels(scratch.engine, run, facts["target"], predictor.inputs.id)
    if labels.version == facts.get("late_labels") or labels.rows is None:
        return None
    rows = late_rows.encoded(labels.rows, Signatures.of_model(run, model, scratch), run.settings)
    most = caps.RECENT_LATE_ROWS
    late = late_rows.collected(scratch.stash(rows), predictor.inputs, run.settings, most).rows
    if not len(late := late[model_files.never_learnt(model, late.keys)]):
        return None
    return late.recent_loss(predictor.losses(late.features, late.raw, late.label))


def _check_budget(chosen: Table, budget: float | None) -> None:
    """Refuse selections whose mean expected cost is over the budget.

    A large batch's rate comes from a sample, which a few very long rows could mislead.
    """
    if budget is None:
        return
    spent = chosen.totals(spent=("mean", "expected_cost"))["spent"]
    if (spent or 0) > budget * (1 + 1e-6):
        raise SettingsError(
            f"these rows would cost {spent:.6g} on average, over --budget {budget:g}, so nothing "
            "was written; select for the longest ones apart"
        )


def _guard(found: drift.Drift, request: Request) -> None:
    outcome = f"so nothing was written: {found}. Check the input, or train again"
    if request.max_drift is not None and found.size > request.max_drift:
        raise DriftError(
            f"drift is {found.size:.3f}, over --max-drift {request.max_drift:g}, {outcome}"
        )
    if request.max_loss is not None and not found.loss_ratio <= request.max_loss:
        raise DriftError(f"the loss is over --max-loss {request.max_loss:g}, {outcome}")
