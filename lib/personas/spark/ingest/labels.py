"""Give parsed rows their label, weight, time and unit, and count those that cannot have them."""

import logging
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from personas.config import Settings
from personas.errors import InputError
from personas.features import classes as class_labels
from personas.methods import method_for
from personas.spark.ingest.identity import id_text
from personas.spark.ingest.reading import is_finite
from personas.spark.ingest.survey import Survey

log = logging.getLogger(__name__)

FEWEST_ROWS = 90

_RARE_CLASS_ROWS = 10


@dataclass(frozen=True)
class Labelled:
    rows: DataFrame  # with `label` and `unit`, and perhaps `class_number`, `weight` and `time`
    classes: tuple[str, ...]
    counts: dict[str, Any]


def label_column(survey: Survey, settings: Settings) -> tuple[Column, Column]:
    """Return the label, and whether a row has one.

    A performance table's is each row's best result.
    """
    if survey.label:
        label = F.col(survey.slot(survey.label))
    else:
        results = (F.col(survey.slot(name)) for name in survey.answers)
        best_of = F.greatest if settings.data.scores else F.least
        label = best_of(*(F.when(is_finite(result), result) for result in results))
    return label, label.isNotNull() if survey.has_classes else is_finite(label)


def labelled(parsed: DataFrame, survey: Survey, settings: Settings) -> Labelled:
    label, has_label = label_column(survey, settings)
    time, weight = (
        F.col(survey.slot(name)) if name else F.lit(1.0) for name in (survey.time, survey.weight)
    )
    is_dated, lowest = has_label & is_finite(time), method_for(settings).task.loss.lowest
    is_usable = is_dated & (weight > 0)
    kinds = {
        "rows": F.lit(True),
        "rows_without_label": ~has_label,
        "rows_without_time": has_label & ~is_dated,
        "rows_without_weight": is_dated & (weight == 0),
        "usable_rows": is_usable,
        "empty": has_label & ~is_finite(weight),
        "negative": has_label & (weight < 0),
        "too_low": F.lit(False) if survey.has_classes else has_label & (label < lowest),
    }
    if not survey.label:
        results = sum(is_finite(F.col(survey.slot(name))).cast("int") for name in survey.answers)
        kinds["rows_with_one_result"] = F.lit(1) == results
    if survey.propensity:
        kinds["no_chance"] = has_label & ~is_a_chance(F.col(survey.slot(survey.propensity)))
    counts = (
        parsed.agg(*(F.count_if(kind).alias(name) for name, kind in kinds.items()))
        .collect()[0]
        .asDict()
    )
    _check(counts, survey, settings)

    usable, classes = parsed.where(is_usable), tuple[str, ...]()
    added = {"label": label, "unit": F.xxhash64(F.lit(settings.seed), _unit_key(survey))}
    if survey.has_classes:
        tidy = _classes(usable, label, str(survey.label))
        classes = tuple(survey.spellings[str(survey.label)].get(name, name) for name in tidy)
        number = F.array_position(F.array(*map(F.lit, tidy)), label) - 1
        added |= {
            "label": F.array(*map(F.lit, classes))[number],
            "class_number": number.cast("double"),
        }
    usable = usable.withColumns(added | ({"weight": weight} if survey.weight else {}))
    if survey.time:
        # A group goes where its latest row does, so that training never sees the future.
        latest = F.max(time).over(Window.partitionBy("unit")) if survey.group else time
        usable = usable.withColumn("time", latest)
    return Labelled(usable, classes, counts)


def is_a_chance(number: Column) -> Column:
    return F.coalesce((number > 0) & (number <= 1), F.lit(False))


def not_chances(name: str | None, rows: int) -> InputError:
    return InputError(
        f"the propensity {name!r} is empty or outside (0, 1] in {rows:,} rows; "
        "give the chance with which each logged choice was made"
    )


def _unit_key(survey: Survey) -> Column:
    """Rows with the same key stay in one split: a group, or else rows with equal features."""
    own = F.col("row_id" if survey.id else "content").cast("string")
    key = F.when(F.col("duplicates").isin(survey.common_duplicates), own).otherwise(
        F.col("duplicates").cast("string")
    )
    if survey.group:
        return F.coalesce(F.nullif(F.lower(F.trim(id_text(F.col("group")))), F.lit("")), key)
    return key


def _check(counts: dict[str, int], survey: Survey, settings: Settings) -> None:
    for fault in ("empty", "negative"):
        if rows := counts.pop(fault):
            raise InputError(
                f"the weight {survey.weight!r} is {fault} in {rows:,} rows; "
                "give every labelled row a finite weight of 0 or more"
            )
    if rows := counts.pop("no_chance", 0):
        raise not_chances(survey.propensity, rows)
    if rows := counts.pop("too_low"):
        raise InputError(
            f"the label {survey.label!r} is negative in {rows:,} rows, which --loss "
            f"{settings.loss} does not allow; choose another loss"
        )
    if counts["usable_rows"] < FEWEST_ROWS:
        wanted = f"a value for {survey.label!r}" if survey.label else "a result"
        raise InputError(
            f"too few rows: {counts['usable_rows']:,} have {wanted}"
            f"{' and a time' if survey.time else ''}, and at least {FEWEST_ROWS} are needed"
        )


def _classes(usable: DataFrame, label: Column, name: str) -> list[str]:
    most = class_labels.MOST_CLASSES
    sizes = dict(map(tuple, usable.groupBy(label).count().limit(most + 1).collect()))
    if len(sizes) > most:
        raise InputError(
            f"the label {name!r} has over {most} classes, such as {min(sizes)[:40]!r}; group them, "
            "or if it is a number, give its type in columns.types and leave out --loss"
        )
    if rare := sorted(each for each, rows in sizes.items() if rows < _RARE_CLASS_ROWS):
        log.warning(
            f"{len(rare)} of the classes have under {_RARE_CLASS_ROWS} rows, such as {rare[0]!r}. "
            "They keep a small probability, and will seldom be predicted"
        )
    return class_labels.in_order(list(sizes))
