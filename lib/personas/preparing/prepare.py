"""Parse the source, give rows ids and splits, and encode their features."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from personas import caps
from personas.config import Settings
from personas.engine import Scratch, Table, as_mask
from personas.errors import InputError
from personas.features import reading
from personas.features.classes import class_columns
from personas.features.decoding import Decoder
from personas.features.encoding import Encoding
from personas.features.inputs import InputRecord
from personas.features.leaks import find_leaks
from personas.features.order import directions, ordered
from personas.features.rows import label_of
from personas.features.sentences import SentenceEncoder
from personas.ingest import ids, names, packing
from personas.ingest.cells import date_text
from personas.ingest.column_kinds import infer_schema
from personas.ingest.schema import Schema
from personas.ingest.source import Source
from personas.monitoring.holdout import Holdout
from personas.preparing import labels, late_training, reshape
from personas.preparing.dealing import Dealt, narrow
from personas.preparing.holdout_rows import holdout
from personas.preparing.label_screening import find_screen
from personas.preparing.stored_rows import stored_rows
from personas.preparing.survey import Survey, take_survey
from personas.store.run_folder import RunFolder
from personas.tasks.decision_rule import DecisionRule
from personas.tasks.splits import FITTED, SPLITS

log = logging.getLogger(__name__)

_FEWEST_IN_SPLIT = {"pool": 6, "train": 30, "validation": 2, "test": 2}
_TRUSTWORTHY_ROWS = 2_000


@dataclass(frozen=True)
class Prepared:
    rows: Table
    record: InputRecord
    decoder: Decoder
    holdout: Holdout
    facts: dict[str, Any]


def prepare(
    source: Source, settings: Settings, scratch: Scratch, run: RunFolder | None = None
) -> Prepared:
    """Parse, split and encode a source.

    Every refusal is raised here, before the caller writes anything. `run` has late labels.
    """
    varying: dict[str, str] = {}
    if settings.data.algorithm:
        source, varying = reshape.widen(source, settings, scratch)
    elif settings.data.performance:
        source = reshape.name_algorithms(source, settings.data)
    survey = take_survey(source, settings, run)
    if late := run and late_training.late_labels(scratch.engine, survey, run):
        survey = late_training.without_constants(survey, late)
    segments = _segments(source, settings, survey.types)
    parsed = scratch.stash(parse(source, survey, segments.get("names", [])))
    if survey.id:
        ids.check_unique(parsed, survey.id)
    if late:
        parsed = late_training.merged(parsed, late, survey, scratch)
    parsed = parsed.with_text("id_text", "row_id") if survey.id else parsed

    labelling = labels.Labelling.of(survey, settings, find_screen(parsed, survey, settings))
    facts: dict[str, Any] = labels.checked_counts(narrow(parsed), labelling, survey)
    labelling = labelling.with_classes(narrow(parsed), survey) if survey.has_classes else labelling
    classes, settled = tuple(labelling.classes.values()), _settled(facts, survey, settings)
    has_pool = settings.settled(**settled).pool_needs["rows"]
    shares = settings.split if has_pool else settings.split.model_copy(update={"pool_share": 0})
    dealt = Dealt.of(parsed, labelling, facts["usable_rows"], shares, scratch)

    # Validation rows calibrate, so they must be as strange to the encoding as new rows will be.
    drawn = dealt.lowest(
        FITTED,
        encoding_rows(survey.schema),
        lambda rows: rows.hashed("random_draw", "unit", "content"),
    )
    seen = packing.unpack(survey.schema, drawn)
    label, encoding = label_of(seen), learn_encoding(seen, survey, facts["rows"], settings)
    if not encoding.features:
        reasons = "; ".join(
            f"{name!r} is {why}" for name, why in list(encoding.left_out.items())[:5]
        )
        raise InputError(
            f"no column is left to learn from ({reasons or 'there is only the label'})"
        )
    if (data := settings.data).is_ordered:
        rule = DecisionRule.usual(np.array(labelling.class_rows)).but(
            classes, settings.select.positive
        )
        asked = directions(data.increasing, data.decreasing, source.names, classes, rule.positive)
        encoding = ordered(encoding, asked, survey.time)
        settled |= {"positive": classes[rule.positive or 0]} if classes else {}
    if settings.columns.drop_incomplete_rows:
        complete = parsed.filter(partial(_is_complete, survey.schema, encoding))
        dealt = replace(dealt, parsed=scratch.stash(complete))
    sizes = _split_sizes(dealt.index, has_pool)
    calendar = dealt.deal.calendar if dealt.deal else None
    starts, few = (calendar.held_starts, calendar.few_test_periods) if calendar else ((), 0)

    used = {column.name for column in (*encoding.columns, *survey.raw)} | {str(survey.label)}
    facts |= {
        "incomplete_rows": facts["usable_rows"] - sum(sizes.values()),
        "splits": sizes,
        "features": len(encoding.features),
        "skipped_lines": source.skipped,
        "unreadable_cells": reading.report_losses(source, parsed, used),
        "left_out": varying | survey.left_out | encoding.left_out,
        "leaks": warn_of_leaks(encoding, seen, label) if survey.label else {},
        "resampled_by": "time block"
        if calendar and not few
        else "group"
        if survey.group
        else "row",
        **({"few_test_periods": few} if few else {}),
        "periods": [_time_text(start, survey) for start in starts],
        "settled": settled,
        **({"segments": segments} if segments else {}),
    }
    _report(facts, bool(survey.exposure))
    words = {name: own for name, own in survey.schema.words.items() if name in used}
    record = InputRecord(
        table=survey.schema.model_copy(update={"words": words}),
        encoding=encoding,
        id=survey.id,
        types=survey.types,
        raw=survey.raw,
        answers=survey.answers,
        prices=survey.prices,
        propensity=survey.propensity,
        exposure=survey.exposure,
        zoned=survey.zoned,
        classes=classes,
        class_columns=_class_columns(survey, seen, label, classes),
        ids_are_numbers=ids.are_numbers(parsed),
        missing_labels=labelling.screen.codes,
    ).with_own_identity()
    decoder = Decoder.of(encoding, survey.spellings)
    rows = stored_rows(dealt.rows(dealt.parsed.drop("unreadable")), record)
    return Prepared(rows, record, decoder, holdout(dealt, survey), facts)


def parse(source: Source, survey: Survey, segments: list[str]) -> Table:
    """Return the `Survey.parser`'s columns, and any `row_id`, `group` and `segments`."""
    cells = {f"segment{at}": name for at, name in enumerate(segments)}
    texts = cells | ({"group": survey.group} if survey.group else {})
    kept = {"row_id": survey.id} if survey.id else {}
    parsed = reading.parse(source, survey.schema, survey.parser, kept, texts)
    if not segments:
        return parsed

    def together(batch: pa.Table) -> dict[str, pa.Array]:
        return {"segments": packing.lists_of([batch[cell] for cell in cells])}

    return parsed.add(together).drop(*cells)


def encoding_rows(schema: Schema) -> int:
    return min(caps.ENCODING_ROWS, caps.ENCODING_CELLS // max(len(schema.columns), 1))


def learn_encoding(seen: pa.Table, survey: Survey, rows: int, settings: Settings) -> Encoding:
    if survey.label and len(seen[survey.slot(survey.label)].drop_null().unique()) < 2:
        raise InputError(f"the label {survey.label!r} is constant or empty; choose one that varies")
    encoder = SentenceEncoder.find(settings.text.encoder) if settings.text.encoder else None
    results = None
    if settings.data.performance and len(seen):
        results = np.column_stack([seen[survey.slot(name)].to_numpy() for name in survey.answers])
    most_empty = settings.columns.max_empty_share
    return Encoding.fit(seen, survey.candidates, rows, most_empty, encoder, results)


def warn_of_leaks(encoding: Encoding, seen: pa.Table, label: np.ndarray) -> dict[str, float]:
    encoding = encoding.without_texts
    leaks = find_leaks(encoding, encoding.transform(seen), label) if encoding.features else {}
    for name, score in leaks.items():
        log.warning(
            f"Column {name!r} alone gives the label away (R2 {score:.3f}); "
            "use --drop if it is not known at prediction time"
        )
    return leaks


def _class_columns(
    survey: Survey, seen: pa.Table, label: np.ndarray, classes: tuple[str, ...]
) -> dict[str, dict[str, int]]:
    given = {name: seen[survey.slot(name)].to_pandas() for name in survey.answers}
    found = class_columns(given, label, classes) if classes else {}
    for model, columns in found.items():
        if len(positions := list(columns.values())) == 1 and positions[0] >= 0:
            log.info(f"{model} is read as the probability of {classes[positions[0]]!r}")
    return found


def _time_text(time: float, survey: Survey) -> str:
    if survey.schema.column(str(survey.time)).kind != "date":
        return f"{time:.10g}"
    return date_text(time)


def _split_sizes(dealt: Table, has_pool: bool) -> dict[str, int]:
    counted = dealt.counts_by("split")
    sizes = {split: counted.get(split, 0) for split in SPLITS}
    for split, needed in _FEWEST_IN_SPLIT.items():
        if sizes[split] < needed and (has_pool or split != "pool"):
            raise InputError(
                f"too few rows: the {split} split gets {sizes[split]} and needs {needed}; "
                "bring more distinct, complete rows, or a --group or --time with more values"
            )
    return sizes


def _is_complete(schema: Schema, encoding: Encoding, batch: pa.Table) -> np.ndarray:
    parsed = packing.unpack(schema, batch)
    return np.all([as_mask(parsed[column.slot].is_valid()) for column in encoding.columns], axis=0)


def _settled(counts: dict[str, int], survey: Survey, settings: Settings) -> dict[str, Any]:
    """Return the settings that follow from what the table turned out to be."""
    count = counts["usable_rows"]
    settled = {
        "loss": "log" if survey.has_classes else "absolute",
        "cross_fit": settings.fits_regressors,
    }
    # No table of failures has just one result in nearly every row, unless runtimes are stopped.
    is_log = counts.get("rows_with_one_result", 0) > 0.95 * count and not settings.data.cutoff
    if is_log or survey.propensity:
        log.info("This is a log, so an algorithm without a result was not run on that row")
        settled["is_log"] = True
    return settled


def _segments(source: Source, settings: Settings, types: dict[str, str]) -> dict[str, Any]:
    """Return the `names` of any `--segments`, and the `schema` by which to read their text."""
    asked = (names.require(name, source.names, "--segments") for name in settings.data.segments)
    if not (wanted := list(dict.fromkeys(asked))):
        return {}
    texts = source.take(texts={f"c{at}": name for at, name in enumerate(wanted)})
    schema, _ = infer_schema(
        Source(texts, wanted).sample(wanted), source.hints(settings.columns, types)
    )
    return {"names": wanted, "schema": schema.model_dump(mode="json")}


def _report(facts: dict[str, Any], has_exposure: bool) -> None:
    by_reason = defaultdict(list)
    for name, reason in facts["left_out"].items():
        by_reason[reason].append(name)
    for reason, columns in by_reason.items():
        more = f" and {len(columns) - 8} more" if len(columns) > 8 else ""
        log.info(f"Left out ({reason}): {', '.join(columns[:8])}{more}")
    losses = {
        "rows_without_label": "without a label",
        "rows_without_time": "without a time",
        "rows_without_weight": "with a weight or exposure of 0"
        if has_exposure
        else "with a weight of 0",
        "incomplete_rows": "with an empty feature",
    }
    for key, cause in losses.items():
        if facts[key]:
            log.info(f"Left out {facts[key]:,} rows {cause}")
    sizes = ", ".join(f"{count:,} {split}" for split, count in facts["splits"].items())
    log.info(f"{facts['features']} features; rows: {sizes}")
    if facts["usable_rows"] < _TRUSTWORTHY_ROWS:
        log.warning(f"With under {_TRUSTWORTHY_ROWS:,} rows, the figures will be mostly noise")
