"""Look at a sample of a source: what each column holds, and the part that it plays."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.config import Settings
from personas.errors import InputError, RunError
from personas.features import duplicates
from personas.features.classes import holds_classes, markers_that_are_classes
from personas.features.decoding import spellings_in
from personas.features.reading import Parsed, parse, require_kind
from personas.ingest import cells, dates, names, packing
from personas.ingest.column_kinds import infer_schema
from personas.ingest.ids import id_text
from personas.ingest.schema import Column, Schema, plain
from personas.ingest.source import Source
from personas.store import model_files
from personas.store.run_folder import RunFolder
from personas.tasks.task import OF_A_SELECTION

log = logging.getLogger(__name__)

# A log may be a selection with its results beside it. New rows will not have these columns.
_MARK_A_SELECTION = {"expected_loss", "remoteness", "persona"}


@dataclass(frozen=True)
class Survey:
    """Hold what a sample shows of a table's columns, under the source's own names."""

    schema: Schema
    seen: pa.Table  # the sample, parsed
    left_out: dict[str, str]
    types: dict[str, str]
    label: str | None
    id: str | None
    time: str | None
    group: str | None
    weight: str | None
    exposure: str | None
    propensity: str | None
    answers: tuple[str, ...]
    prices: tuple[str, ...]
    raw: tuple[Column, ...]
    spellings: dict[str, dict[str, str]]
    zoned: tuple[str, ...]

    def slot(self, name: str | None) -> str:
        return self.schema.column(str(name)).slot

    @property
    def has_classes(self) -> bool:
        return bool(self.label) and self.schema.column(str(self.label)).kind == "category"

    @property
    def candidates(self) -> list[Column]:
        """Return the columns that may become features."""
        barred = {self.label, self.id, *self.answers, *self.prices, *self.left_out}
        return [column for column in self.schema.columns if column.name not in barred]

    @property
    def deciding(self) -> list[Column]:
        """Return the columns by which the rows are labelled, weighed and split."""
        wanted = {self.time, self.weight, self.exposure, self.propensity}
        wanted |= {self.label} if self.label else set(self.answers)
        return [column for column in self.schema.columns if column.name in wanted]

    @cached_property
    def compared(self) -> Schema:
        """Return the columns in which duplicates are equal."""
        return Schema(columns=tuple(duplicates.compared(self.seen, self.candidates)))

    @property
    def parser(self) -> Callable[[Parsed], dict[str, Any]]:
        """Return a function that gives a parsed batch the columns in which `prepare` keeps it.

        They are the packed values, the `deciding` ones again by slot, any `raw` ones, and two
        hashes: `content` of all values, and `duplicates` of the `compared` ones.
        """
        raw, compared, slots = self.raw, self.compared, [each.slot for each in self.deciding]
        return lambda parsed: {
            **dict(zip(packing.PACKED, packing.pack(parsed.schema, parsed.values), strict=True)),
            **{slot: parsed.values[slot] for slot in slots},
            **parsed.raw(raw),
            "content": parsed.content(),
            "duplicates": compared.content_hash(parsed.values),
        }

    @property
    def common_duplicates(self) -> list[int]:
        counts = pd.Series(self.compared.content_hash(self.seen)).value_counts()
        return sorted(counts.index[duplicates.is_common(counts.to_numpy(), len(self.seen))])


def take_survey(source: Source, settings: Settings, run: RunFolder | None = None) -> Survey:
    """Look at a sample of the source. The `run` may have been trained on this label before."""
    data, columns = settings.data, settings.columns
    roles = {
        role: None
        if (name := getattr(data, role)) is None
        else names.require(name, source.names, f"--{role}")
        for role in ("label", "id", "time", "group", "weight", "exposure", "propensity")
    }
    dropped = [names.require(name, source.names, "--drop") for name in data.drop]
    dropped += filter(None, (names.find(name, source.names) for name in columns.ignore))
    label, *others = roles.values()
    if label and label in (*dropped, *others):
        raise InputError(
            f"the label {label!r} cannot also be dropped, "
            "or be the id, time, group, weight or exposure"
        )
    left_out = dict.fromkeys(dropped, "dropped on request")
    if roles["weight"]:
        left_out[roles["weight"]] = "the weight"
    if source.algorithms and set(source.names) >= _MARK_A_SELECTION:
        left_out |= {name: "written by select" for name in source.names if name in OF_A_SELECTION}
    logged = [roles["propensity"]] if roles["propensity"] else []
    exposure = [roles["exposure"]] if roles["exposure"] else []
    left_out |= dict.fromkeys(logged, "the propensity") | dict.fromkeys(exposure, "the exposure")

    flag = "--predictions" if data.predictions else "--costs or --scores"
    answers = source.algorithms or list(names.expand(data.predictions, source.names, flag))
    read_by_models = [
        names.require(name, source.names, "a fitted regressor")
        for name in settings.pool_needs["columns"]
    ]
    raw = list(dict.fromkeys([*answers, *source.prices, *logged, *exposure, *read_by_models]))
    if label in raw:
        raise InputError(f"the label {label!r} cannot also be a prediction or a model's input")

    unread = {*dropped, roles["id"]} - {roles["time"], roles["group"], roles["weight"], *raw}
    cells_seen = source.sample([name for name in source.names if name not in unread])
    if len(cells_seen) == 0:
        raise InputError("the input has a header and no rows; check the export that wrote it")
    types = {
        names.require(name, source.names, "columns.types"): kind
        for name, kind in columns.types.items()
    } | {names.require(name, source.names, "--text"): "text" for name in data.text}
    # A label of codes is classes, unless the loss is one for numbers.
    literal = [
        *raw,
        roles["weight"],
        None if not settings.loss and label in source.written_as.codes else label,
    ]
    known = replace(source.hints(columns, types), literal=[name for name in literal if name])
    schema, unusable = infer_schema(cells_seen, known)
    of_answers: tuple[str, ...] = ("number",)
    if label and _has_classes(label, source, schema, cells_seen, settings, run):
        types, of_answers = types | {label: "category"}, ("number", "category")
        schema, unusable = infer_schema(cells_seen, replace(known, types=types))
        words = {
            label: markers_that_are_classes(plain(cells_seen[label]), schema.words.get(label, ()))
        }
        schema = schema.model_copy(update={"words": schema.words | words})
    require_kind(schema, cells_seen, label, "--label", of_answers)
    require_kind(schema, cells_seen, roles["time"], "--time", ("date", "number"))
    for role in ("weight", "exposure", "propensity"):
        require_kind(schema, cells_seen, roles[role], f"--{role}", ("number",))
    for name in (*answers, *source.prices):
        require_kind(schema, cells_seen, name, flag, of_answers)
    for name in read_by_models:
        require_kind(schema, cells_seen, name, "a fitted regressor", ("number", "date", "category"))
    seen = schema.parse(cells_seen)
    if (
        (time := roles["time"])
        and roles["group"]
        and _are_series(source, schema, seen, time, roles["group"])
    ):
        log.info(f"The series in {roles['group']!r} run side by side, so time alone splits them")
        roles["group"] = None
    if roles["group"]:
        left_out.setdefault(roles["group"], "the group: held-out rows have other values")
    return Survey(
        schema,
        seen,
        left_out | unusable,
        types,
        **roles,
        answers=tuple(answers),
        prices=tuple(source.prices),
        raw=tuple(map(schema.column, raw)),
        spellings=spellings_in(cells_seen, schema),
        zoned=tuple(
            name
            for name in (column.name for column in schema.columns if column.kind == "date")
            if name in source.zoned or _names_a_zone(plain(cells_seen[name]))
        ),
    )


def _names_a_zone(times: pa.Array) -> bool:
    return cells.is_text(times) and any(dates.zones_in(times))


def _has_classes(
    label: str,
    source: Source,
    schema: Schema,
    cells_seen: pa.Table,
    settings: Settings,
    run: RunFolder | None,
) -> bool:
    """Tell whether the label is classes.

    Text is classes, and so are two numbers, unless the settings or an earlier model say not.
    """
    if settings.loss or label not in schema.names:
        return settings.has_classes
    column = schema.column(label)
    if holds_classes(plain(cells_seen[label]), column.kind):
        return True
    if column.kind != "number" or column.declared or column.element is not None:
        return False
    earlier = _earlier_classes(run, label) if run else None
    if earlier is not None and len(earlier) <= 2:
        return bool(earlier)
    if len(schema.read(column, cells_seen).drop_null().unique()) > 2:
        return False
    values = parse(source, schema.only([label]), lambda parsed: {"value": parsed.value(label)})
    # The sample may lack a rare value.
    return len(values.where("value", "!=", None).distinct("value", 3)) == 2


def _earlier_classes(run: RunFolder, label: str) -> tuple[str, ...] | None:
    """Return the published model's classes, if it predicts this label. A number has none."""
    with suppress(RunError):  # nothing is published, or it cannot be opened
        model = model_files.manifest(run.models)
        target = model_files.record(model)["target"].removesuffix(" classes")
        if names.normalise(target) == names.normalise(label):
            return model_files.inputs(model).classes
    return None


def _are_series(source: Source, schema: Schema, seen: pa.Table, time: str, group: str) -> bool:
    """Tell whether the groups are series that last to the end, and so cannot be split in time."""
    times = seen[schema.column(time).slot].to_numpy()
    if not len(times := times[np.isfinite(times)]):
        return False
    late, last = np.quantile(times, [0.9, 0.99], method="lower").tolist()

    def timed(batch: pa.Table) -> pa.Table:
        own = batch["time"].to_numpy()
        found = {"group": id_text(batch["group"]), "time": own, "early": (own < late).astype(int)}
        return pa.table(found).filter(np.isfinite(own)).drop_null()

    rows = parse(
        source, schema.only([time]), lambda each: {"time": each.value(time)}, texts={"group": group}
    )
    groups = rows.map(timed).aggregate(["group"], early=("sum", "early"), end=("max", "time"))
    early = groups.count_where(
        lambda batch: {
            str(limit): np.asarray(batch["early"]) * (np.asarray(batch["end"]) >= limit)
            for limit in (-np.inf, late, last)
        }
    )
    return early[str(late)] > 0.8 * early["-inf"] or early[str(last)] > 0.3 * early["-inf"]
