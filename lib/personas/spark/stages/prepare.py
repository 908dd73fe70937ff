"""Parse the source, give rows ids and splits, and encode their features."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from personas.config import Settings
from personas.errors import InputError
from personas.features import packing
from personas.features.decoding import Decoder
from personas.features.encoding import Encoding
from personas.features.inputs import InputRecord
from personas.features.leaks import find_leaks
from personas.features.schema import Schema
from personas.selection.holdout import Holdout
from personas.spark import reading, reshape, sources, splits
from personas.spark.context import Context, Facts
from personas.spark.frames import array_column, collect, counts_by, draw, spread
from personas.spark.holdout_rows import holdout
from personas.spark.scratch import Stash
from personas.spark.sources import Source

log = logging.getLogger(__name__)

FEWEST_ROWS = 90
_FEWEST_IN_SPLIT = {"pool": 6, "train": 30, "validation": 2, "test": 2}
_TRUSTWORTHY_ROWS = 2_000
_SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 8_000_000


@dataclass(frozen=True)
class Prepared:
    rows: DataFrame
    record: InputRecord
    decoder: Decoder
    holdout: Holdout
    facts: dict[str, Any]


def perform(context: Context) -> Facts:
    settings, location, stash = context.settings, context.settings.data.input, context.scratch.stash
    with sources.unchanged(location):
        source = context.source or sources.open_source(
            context.spark, str(location), settings.csv, stash
        )
        prepared = prepare(source, settings, stash)
    context.write_table("rows", prepared.rows)
    if (lines := source.lines_to_keep(skipped := context.run.table("skipped_lines"))) is not None:
        context.write_table("skipped_lines", lines)
        log.info(f"Skipped lines are in the Delta table {skipped}")
    context.write_part("columns", prepared.record)
    context.write_part("decoder", prepared.decoder)
    context.write_part("holdout", prepared.holdout)
    return prepared.facts


def prepare(source: Source, settings: Settings, stash: Stash) -> Prepared:
    """Every refusal is raised here, before the caller writes anything."""
    varying: dict[str, str] = {}
    if settings.data.algorithm:
        source, varying = reshape.widen(source, settings, stash)
    survey = reading.survey(source, settings)
    given = {"row_id": survey.id, "group": survey.group}
    carried = {role: source.column(name) for role, name in given.items() if name}
    parsed = stash(reading.parse(source, survey.schema, carried, survey.raw, apart=survey.deciding))
    if survey.id:
        reading.check_ids(parsed, survey.id)
    usable, facts = _usable_rows(parsed, survey, settings)
    has_pool = settings.pool_needs["rows"]
    shares = settings.split if has_pool else settings.split.model_copy(update={"pool_share": 0})
    deal = splits.deal(usable, facts["usable_rows"], shares)
    dealt = usable.select("*", deal.split.alias("split"), deal.block.cast("int").alias("block"))

    seen = sample_parsed(dealt.where(F.col("split") != "test"), survey.schema, "unit", "content")
    encoding = learn_encoding(seen, survey, facts["rows"], settings)
    if not encoding.features:
        reasons = "; ".join(
            f"{name!r} is {why}" for name, why in list(encoding.left_out.items())[:5]
        )
        raise InputError(
            f"no column is left to learn from ({reasons or 'there is only the label'})"
        )
    if settings.columns.drop_incomplete_rows:
        dealt = stash(_complete(dealt, survey.schema, encoding))
    sizes = _split_sizes(dealt, has_pool)

    used = {column.name for column in (*encoding.columns, *survey.raw)} | {str(survey.label)}
    facts |= {
        "incomplete_rows": facts["usable_rows"] - sum(sizes.values()),
        "splits": sizes,
        "features": len(encoding.features),
        "skipped_lines": source.skipped,
        "unreadable_cells": reading.report_losses(source, parsed, used),
        "left_out": varying | survey.left_out | encoding.left_out,
        "leaks": warn_of_leaks(encoding, seen, seen["label"].to_numpy()) if survey.label else {},
        "resampled_by": "time block" if deal.by_time_block else "group" if survey.group else "row",
    }
    _report(facts)
    record = InputRecord(
        table=survey.schema,
        encoding=encoding,
        id=survey.id,
        types=survey.types,
        raw=survey.raw,
        answers=survey.answers,
        zoned=survey.zoned,
    )
    decoder = Decoder(encoding, survey.spellings)
    rows = _encoded(dealt, survey.schema, encoding)
    return Prepared(rows, record, decoder, holdout(dealt, survey), facts)


def sample_parsed(parsed: DataFrame, schema: Schema, *keys: str) -> pa.Table:
    rows = min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(len(schema.columns), 1))
    return packing.unpack(schema, collect(draw(parsed.drop("unreadable", "raw"), rows, *keys)))


def learn_encoding(
    seen: pa.Table, survey: reading.Survey, rows: int, settings: Settings
) -> Encoding:
    if survey.label and len(seen[survey.schema.column(survey.label).slot].drop_null().unique()) < 2:
        raise InputError(f"the label {survey.label!r} is constant or empty; choose one that varies")
    return Encoding.fit(seen, survey.candidates, rows, settings.columns.max_empty_share)


def warn_of_leaks(encoding: Encoding, seen: pa.Table, label: np.ndarray) -> dict[str, float]:
    leaks = find_leaks(encoding, encoding.transform(seen), label) if encoding.features else {}
    for name, score in leaks.items():
        log.warning(
            f"Column {name!r} alone gives the label away (R2 {score:.3f}); "
            "use --drop if it is not known at prediction time"
        )
    return leaks


def _usable_rows(
    parsed: DataFrame, survey: reading.Survey, settings: Settings
) -> tuple[DataFrame, dict[str, Any]]:
    """The rows with a label and any time, with `label`, `unit` and `time`; and the counts."""
    if survey.label:
        label = F.col(survey.schema.column(survey.label).slot)
    else:  # a performance table's label is each row's best result
        results = (F.col(survey.schema.column(name).slot) for name in survey.answers)
        best_of = F.least if settings.data.costs else F.greatest
        label = best_of(*(F.when(reading.is_finite(result), result) for result in results))
    time = F.col(survey.schema.column(survey.time).slot) if survey.time else F.lit(0)
    has_label, has_time = map(reading.is_finite, (label, time))
    totals = parsed.agg(
        F.count("*").alias("rows"),
        F.count_if(~has_label).alias("rows_without_label"),
        F.count_if(has_label & ~has_time).alias("rows_without_time"),
        F.count_if(has_label & has_time).alias("usable_rows"),
    ).collect()[0]
    if totals.usable_rows < FEWEST_ROWS:
        wanted = f"a value for {survey.label!r}" if survey.label else "a result"
        raise InputError(
            f"too few rows: {totals.usable_rows:,} have {wanted}"
            f"{' and a time' if survey.time else ''}, and at least {FEWEST_ROWS} are needed"
        )

    key = F.col("row_id" if survey.id else "content").cast("string")
    if survey.group:
        key = F.coalesce(F.nullif(F.lower(F.trim(reading.id_text(F.col("group")))), F.lit("")), key)
    usable = parsed.where(has_label & has_time).select(
        "*", label.alias("label"), F.xxhash64(F.lit(settings.seed), key).alias("unit")
    )
    if survey.time:
        # A group goes where its latest row does, so that training never sees the future.
        latest = F.max(time).over(Window.partitionBy("unit")) if survey.group else time
        usable = usable.select("*", latest.alias("time"))
    return usable, totals.asDict()


def _split_sizes(dealt: DataFrame, has_pool: bool) -> dict[str, int]:
    counted = counts_by(dealt, "split")
    sizes = {split: counted.get(split, 0) for split in splits.SPLITS}
    for split, needed in _FEWEST_IN_SPLIT.items():
        if sizes[split] < needed and (has_pool or split != "pool"):
            raise InputError(
                f"too few rows: the {split} split gets {sizes[split]} and needs {needed}; "
                "bring more distinct, complete rows, or a --group or --time with more values"
            )
    return sizes


def _complete(dealt: DataFrame, schema: Schema, encoding: Encoding) -> DataFrame:
    def keep(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            parsed = packing.unpack(schema, pa.table(batch))
            filled = [parsed[column.slot].is_valid().to_numpy() for column in encoding.columns]
            yield batch.filter(np.all(filled, axis=0))

    return dealt.mapInArrow(keep, dealt.schema)


def _encoded(dealt: DataFrame, schema: Schema, encoding: Encoding) -> DataFrame:
    identity = "row_id" if "row_id" in dealt.columns else "content"
    riders = ["unit", "block", *(["raw"] if "raw" in dealt.columns else [])]
    kept = [identity, "split", "label", *riders]
    selected = dealt.select(*kept, *packing.PACKED)

    def encode(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            features = array_column(encoding.transform(packing.unpack(schema, pa.table(batch))))
            yield pa.record_batch([*batch.columns[: len(kept)], features], [*kept, "features"])

    output = selected.select(*kept).schema.add("features", T.ArrayType(T.FloatType()))
    row_id = F.col("row_id") if identity == "row_id" else reading.content_id()
    # Stored in many files, the rows need no shuffle in the stages that only map them.
    encoded = spread(selected.mapInArrow(encode, output), identity)
    return encoded.select(row_id.alias("row_id"), "split", "label", "features", *riders)


def _report(facts: dict[str, Any]) -> None:
    by_reason = defaultdict(list)
    for name, reason in facts["left_out"].items():
        by_reason[reason].append(name)
    for reason, columns in by_reason.items():
        more = f" and {len(columns) - 8} more" if len(columns) > 8 else ""
        log.info(f"Left out ({reason}): {', '.join(columns[:8])}{more}")
    losses = {
        "rows_without_label": "without a label",
        "rows_without_time": "without a time",
        "incomplete_rows": "with an empty feature",
    }
    for key, cause in losses.items():
        if facts[key]:
            log.info(f"Left out {facts[key]:,} rows {cause}")
    sizes = ", ".join(f"{count:,} {split}" for split, count in facts["splits"].items())
    log.info(f"{facts['features']} features; rows: {sizes}")
    if facts["usable_rows"] < _TRUSTWORTHY_ROWS:
        log.warning(f"With under {_TRUSTWORTHY_ROWS:,} rows, the figures will be mostly noise")
