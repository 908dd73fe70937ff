"""Fit the baselines on train rows, keep them for the model, and record their test answers."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from personas.ensemble.baselines import baseline_names, fit_baselines
from personas.ensemble.decision import Baseline
from personas.methods.deciding import baseline_answers
from personas.spark.frames import algorithms, array_column
from personas.spark.training import samples
from personas.spark.training.context import Context, Facts
from personas.spark.training.training_rows import OnSpark
from personas.spark.udfs import map_arrow
from personas.tasks.answers import Answer, Pick
from personas.tasks.examples import Examples


def perform(context: Context) -> Facts:
    data, baselines = OnSpark(context), {}
    answers = samples.in_split(data.errors, "test").select("row_id")
    if baseline_names(context.settings, data.task):
        train = data.sample(context.settings.evaluate.max_rows)
        tuned = context.current["fit"]["parameters"].get("catboost", {})
        single_best, pool = (
            data.task.single_best(data.reference),
            context.run.part("pool_rows").get(),
        )
        own = pool[:0] if context.settings.pool.cross_fit else pool
        baselines = fit_baselines(data, train, own, single_best, tuned, context.settings, data.task)
        answers = _answers(data, baselines, train[:1])
    context.write_table("rivals", answers)
    context.write_part("rivals", baselines)
    return {}


def _answers(data: OnSpark, baselines: dict[str, Baseline], example: Examples) -> DataFrame:
    """Return one column for each baseline, with the algorithm that it picks or what it predicts."""
    test = samples.in_split(data.errors, "test")
    names = np.array(algorithms(data.errors))
    task = data.task
    shared = data.context.scratch.share(baselines)

    def column(given: Answer) -> pa.Array:
        if isinstance(given, Pick):
            return pa.array(names[given.algorithm])
        return array_column(given.values) if given.values.ndim > 1 else pa.array(given.values)

    def answer(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            answers = baseline_answers(shared.get(), samples.to_examples(batch, task))
            yield pa.record_batch(
                [batch["row_id"], *map(column, answers.values())], ["row_id", *answers]
            )

    fields = [f"row_id {test.schema['row_id'].dataType.simpleString()}"]
    for name, each in baseline_answers(baselines, example).items():
        fields.append(f"{name} {_column_type(each)}")
    return map_arrow(samples.example_columns(test), answer, ", ".join(fields))


def _column_type(answer: Answer) -> str:
    if isinstance(answer, Pick):
        return "string"
    return "array<double>" if answer.values.ndim > 1 else "double"
