"""Read a source of labels that arrived after training."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from personas.config import Settings
from personas.engine import Scratch, Table, as_mask, matching, replaced
from personas.errors import InputError
from personas.features import reading
from personas.features.classes import MOST_CLASSES, markers_among, positions_among
from personas.features.inputs import InputRecord
from personas.ingest import ids, names
from personas.ingest.schema import Schema
from personas.ingest.source import Source
from personas.updating import stored_cells

_ROLES = ("label", "weight")


def read_labels(
    source: Source, records: list[InputRecord], settings: Settings, scratch: Scratch
) -> Table:
    """Return each `row`'s `label` and `weight`, under every `row_id` that these models give it.

    With ids, the source needs no other column.
    """
    record = records[0]
    if record.id or names.find("row_id", source.names):
        key = names.require(record.id or "row_id", source.names, "the run's --id")
        rows = _read(
            source, Schema(columns=()), record, settings, scratch, {"row": key}, {"row_id": key}
        )
        ids.check_unique(rows, key)
        return rows.where("label", "!=", None).select("row_id", "row", *_ROLES)

    # Each model makes its own ids, so the rows first get a name that is the same for all.
    hashed = source.rows.hashed("content", *source.rows.hashable)
    named = ids.with_content_ids(hashed, []).select(*source.rows.columns, row="row_id")
    source = replace(source, rows=scratch.stash(named), carried=("row",))
    spellings = (
        labelled_rows(source, each, settings, scratch)
        .where("label", "!=", None)
        .select("row_id", "row", *_ROLES)
        for each in {each.identity: each for each in records if not each.id}.values()
    )
    united = reduce(lambda one, other: one.union(other), spellings)
    return united.numbered("rank", ["row_id"], ["row"]).where("rank", "==", 1).drop("rank")


def labelled_rows(
    source: Source, record: InputRecord, settings: Settings, scratch: Scratch
) -> Table:
    """Return `row_id`, `label`, `weight`, `group` and the `CELLS`.

    A row that has no label yet is left out, unless its weight of 0 withdraws it.
    """
    data, texts = settings.data, {}
    if key := record.id and names.require(record.id, source.names, "the run's --id"):
        texts["row_id"] = key
    if group := data.group and names.find(data.group, source.names):
        texts["group"] = group
    time = data.time and names.find(data.time, record.table.names)
    wanted = [*record.identifying(data.label), *filter(None, [time])]
    renamed, schema = reading.as_remembered(source, record, wanted, settings.columns)
    texts = {column: renamed.names[source.names.index(name)] for column, name in texts.items()}
    rows = _read(renamed, schema, record, settings, scratch, texts)
    rows = rows.filter(
        lambda batch: as_mask(batch["label"].is_valid()) | matching(batch["weight"], "==", 0)
    )
    no_group = {"group": pa.scalar(None, pa.string())}
    rows = rows.add(
        lambda batch: no_group | {column: ids.id_text(batch[column]) for column in texts}
    )
    if not key:
        ordered = rows.add(
            lambda batch: ids.label_order(batch["label"], batch["weight"].to_numpy())
        )
        return ids.with_content_ids(ordered, ids.LABEL_ORDER)
    as_number = record.ids_are_numbers
    ids.check_unique(
        rows.map(lambda batch: {"row_id": ids.id_text(batch["row_id"], as_number)}), key
    )
    return rows


def _read(
    source: Source,
    cells: Schema,
    record: InputRecord,
    settings: Settings,
    scratch: Scratch,
    texts: dict[str, str],
    kept: dict[str, str] | None = None,
) -> Table:
    """Return `label`, `weight`, the `CELLS`, and the `content` of those that identify a row."""
    roles, identifying = _roles(source, record, settings), record.identifying(settings.data.label)
    own, missing = cells.only(identifying), record.missing_labels

    def derive(parsed: reading.Parsed) -> dict[str, Any]:
        found = {"weight": 1.0, **{each.slot: parsed.values[each.slot] for each in roles.columns}}
        if not pa.types.is_string(parsed.values["label"].type):
            label = parsed.values["label"].to_numpy()
            found["label"] = pa.array(label, mask=~np.isfinite(label) | np.isin(label, missing))
        return (
            found
            | stored_cells.maps_of(parsed, cells.columns)
            | {"content": own.content_hash(parsed.values)}
        )

    def faults(batch: pa.Table) -> dict[str, np.ndarray]:
        weight = batch["weight"].to_numpy()
        return {"bad": as_mask(batch["label"].is_valid()) & ~(np.isfinite(weight) & (weight >= 0))}

    rows = scratch.stash(reading.parse(source, cells.joined(roles), derive, kept, texts))
    reading.report_losses(source, rows, {*roles.names, *(each.name for each in record.needed)})
    if settings.data.weight and (bad := rows.select(*_ROLES).count_where(faults)["bad"]):
        raise InputError(
            f"the weight {roles.names[-1]!r} is empty or negative in {bad:,} labelled rows"
        )
    return _as_written(rows, record.classes) if record.classes else rows


def _roles(source: Source, record: InputRecord, settings: Settings) -> Schema:
    """Return the label and any weight, each in the slot of that name."""
    roles = {
        names.require(name, source.names, f"the run's --{role}"): role
        for role in _ROLES
        if (name := getattr(settings.data, role))
    }
    label = next(iter(roles))
    kinds = dict.fromkeys(roles, "number") | ({label: "category"} if record.classes else {})
    flags = " or ".join(f"--{role}" for role in roles.values())
    schema = reading.typed_columns(source, kinds, flags, settings.columns)
    columns = tuple(schema.column(name).model_copy(update={"slot": roles[name]}) for name in roles)
    if trained := names.find(label, record.table.names):  # `5:47` means what it meant then
        units = record.table.column(trained).model_dump(include={"counts_minutes", "is_in_metres"})
        columns = (columns[0].model_copy(update=units), *columns[1:])
    words = {label: markers_among(record.classes)}
    return schema.model_copy(update={"columns": columns, "words": words})


def _as_written(rows: Table, classes: tuple[str, ...]) -> Table:
    """Give each known class the spelling of training."""
    found = rows.where("label", "!=", None).distinct("label", 2 * MOST_CLASSES + 1)
    if len(found) > 2 * MOST_CLASSES:
        raise InputError(f"the labels have over {2 * MOST_CLASSES} classes; check their column")
    known = zip(found, positions_among(found, classes), strict=True)
    written = [classes[at] if at >= 0 else name for name, at in known]
    return rows.add(lambda batch: {"label": replaced(batch["label"], found, written)})
