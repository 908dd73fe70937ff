"""Judge selections that were served earlier, now that their labels have arrived."""

from dataclasses import replace

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from personas.config import Settings
from personas.errors import InputError
from personas.features import names
from personas.features.inputs import InputRecord
from personas.spark import reading
from personas.spark.frames import collect
from personas.spark.scratch import Stash
from personas.spark.sources import Source
from personas.spark.stages.select import new_rows
from personas.tasks.losses import AbsoluteError

_SET_APART = "\x1flabel"  # a name that no header has


def read_labels(source: Source, record: InputRecord, settings: Settings, stash: Stash) -> DataFrame:
    """`row_id` and `label`."""
    label = names.require(str(settings.data.label), source.names, "the run's --label")
    if not record.id and not names.find("row_id", source.names):
        # The selections' ids are hashes of the rows as they were then, without a label.
        unlabelled = source.renamed({label: _SET_APART})
        rows, [(kept, _)] = new_rows(unlabelled, record, [_SET_APART], settings, stash)
        source = replace(
            source, rows=rows.select("row_id", kept).toDF("c0", "c1"), names=["row_id", label]
        )
    key = names.require(record.id or "row_id", source.names, "the run's --id")
    schema = reading.number_column(source, label, "--label", settings.columns)
    carried = {"row_id": source.column(key)}
    parsed = stash(reading.parse(source, schema, carried, apart=schema.columns))
    reading.report_losses(source, parsed, {label})
    reading.check_ids(parsed, key)
    value = F.col(schema.columns[0].slot)
    return parsed.where(reading.is_finite(value)).select("row_id", value.alias("label"))


def judge(selections: DataFrame, labels: DataFrame, single_best: dict[str, str]) -> pd.DataFrame:
    """One row for each model and batch. `single_best` names each model's best regressor."""
    have = set(selections.columns)
    keys = [name for name in ("model", "batch") if name in have]
    own = [
        name for name in ("prediction", "blend", "lower", "upper", "predictions") if name in have
    ]
    # Where one side's ids are numbers, they have lost any leading zeros.
    as_number = any(dict(side.dtypes)["row_id"] != "string" for side in (selections, labels))
    row_id = reading.id_text(F.col("row_id"), as_number).alias("row_id")
    served, labels = selections.select(row_id, *keys, *own), labels.select(row_id, "label")

    def missed(value: Column) -> Column:
        return AbsoluteError()(F.col("label"), value, F)

    figures = {
        "rows": F.count("*"),
        "labelled": F.count("label"),
        "mae": F.avg(missed(F.col("prediction"))),
    }
    if "blend" in have:
        figures["blend_mae"] = F.avg(missed(F.col("blend")))
        figures["coverage"] = F.avg(
            F.col("label").between(F.col("lower"), F.col("upper")).cast("int")
        )
    if "predictions" in have:
        each = {name: F.col("predictions")[name] for name in served.select("predictions.*").columns}
        best = [
            F.when(F.col("model") == m, each[name])
            for m, name in single_best.items()
            if name in each
        ]
        figures["single_best_mae"] = F.avg(missed(F.coalesce(*best, F.lit(None).cast("double"))))
        figures["oracle_mae"] = F.avg(F.least(*map(missed, each.values())))
    joined = served.join(labels, "row_id", "left")
    summary = joined.groupBy(*keys).agg(*(column.alias(name) for name, column in figures.items()))
    table = collect(summary).to_pandas().sort_values(keys, ignore_index=True)
    if not table["labelled"].any():
        raise InputError(
            "no id of the labels is among the selections; check that they are spelt alike"
        )
    if "single_best_mae" in table:
        table["reduction"] = 1 - table["mae"] / table["single_best_mae"]
    return table
