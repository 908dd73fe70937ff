"""Update a model with late labels."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa

from personas.engine import ROWS, Table, as_mask, matching
from personas.errors import InputError
from personas.ingest import ids
from personas.model.predictor import Predictor
from personas.monitoring import equal_rows
from personas.monitoring.screening import fault_in
from personas.store import model_files
from personas.updating import late_labels, late_rows, ledger
from personas.updating.signatures import Signatures
from personas.updating.update import Update

log = logging.getLogger(__name__)


def with_labels(update: Update) -> str:
    """Carry the update out, and say what happened."""
    run, scratch, manifest = update.run, update.scratch, update.manifest
    old = replace(update.old, inputs=update.old.inputs.with_own_identity())
    record, target = old.inputs, model_files.record(manifest)["target"]
    labels, given = ledger.of_labels(scratch.engine, run, target, record.id), _given(update, old)
    if not record.id:
        trained = scratch.engine.read(run.table("rows"))
        given = equal_rows.numbered_labels(given, labels.rows, trained, update.corrections)
        given = scratch.stash(given)
    entries = labels.with_changes(given, lambda row_id: ids.id_text(row_id, record.ids_are_numbers))
    rows = late_rows.encoded(entries, Signatures.of_model(run, manifest, scratch), run.settings)
    rows = scratch.stash(rows.filter(lambda batch: ~_only_repeats_training(batch)))
    changes = rows.where("is_change", "==", True)
    count, number = changes.totals(rows=ROWS, number=("max", "changed")).values()
    if not count and update.has_all_of(labels):
        return f"Model {update.parent} has all {given.count():,} of these rows already."
    if not record.id and (repeats := given.count() - count):
        log.info(
            f"{repeats:,} rows equal known ones, label included, and count as repeats. "
            "If such rows can be new, train with --id"
        )

    late, strange = late_rows.collected(rows, record, run.settings), _strange_classes(changes, old)
    if not update.accept and (fault := strange or fault_in(late.rows[late.changed == number], old)):
        raise update.refusal(fault)
    model = late.added_to(old, run.settings)
    update.record(labels, late_rows.as_entries(changes) if count else None)
    added = f"{count:,} new or corrected rows" if count else "the late labels that it lacked"
    return f"{update.publish(labels, model, added)}{_outlook(model)} It is published."


def _given(update: Update, model: Predictor) -> Table:
    """Return the source's rows with the columns of the ledger."""
    label, has_classes = update.settings.data.label, bool(model.inputs.classes)
    absent = {"label": pa.scalar(None, pa.float64())} if has_classes else {}
    absent |= {"ordinal": pa.scalar(None, pa.int32())}
    no_class = pa.scalar(None, pa.string())
    with update.opened() as source:
        rows = late_labels.labelled_rows(source, model.inputs, update.settings, update.scratch)
        rows = rows.add(
            lambda batch: absent | {"class": batch["label"] if has_classes else no_class}
        )
        rows = update.scratch.stash(rows.select("row_id", *ledger.LABEL_FACTS, "ordinal"))
    if not rows.count():
        raise InputError(f"no row of {update.location} has a value for {label!r}")
    lowest = model.selector.space.task.loss.lowest
    if too_low := rows.where("weight", ">", 0).where("label", "<", lowest).count():
        raise InputError(
            f"the label {label!r} is negative in {too_low:,} rows, "
            "which the run's loss does not allow"
        )
    return rows


def _only_repeats_training(batch: pa.Table) -> np.ndarray:
    is_new = as_mask(batch["is_change"]) & matching(batch["arrived"], "==", batch["changed"])
    return is_new & as_mask(batch["is_fitted"].is_valid())


def _strange_classes(changes: Table, model: Predictor) -> str | None:
    """Warn of labels with unknown classes, or return a reason to refuse if they are most.

    A few are recorded for the next training. Many mean that the label is written in another way.
    """
    if not (classes := model.inputs.classes):
        return None
    sizes = changes.where("weight", ">", 0).counts_by("class")
    if not (strange := {name: rows for name, rows in sizes.items() if name not in classes}):
        return None
    count, example = sum(strange.values()), min(strange)[:40]
    said = f"{count:,} rows have a class that the model does not know, such as {example!r}"
    if count > sum(sizes.values()) / 2:
        return said
    log.warning(f"{said}. The next training will learn from them")
    return None


def _outlook(model: Predictor) -> str:
    recent, usual = model.overlay and model.overlay.recent_loss, model.selector.decision.usual_loss
    if not (recent and usual and recent > usual):
        return ""
    return f" On the newest, its loss is at least {recent / usual:.2f} times validation's."
