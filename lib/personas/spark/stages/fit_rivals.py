"""Fit the rivals on train rows, keep them for the model, and record their test answers."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from personas.analysis.rivals import fit_rivals, rival_names
from personas.selection.decision import Rival
from personas.selection.tuning import rival_answers
from personas.spark import samples
from personas.spark.context import Context, Facts
from personas.spark.frames import algorithms, array_column
from personas.spark.training_rows import OnSpark
from personas.spark.udfs import map_arrow
from personas.tasks.examples import Examples


def perform(context: Context) -> Facts:
    data, rivals = OnSpark(context), {}
    answers = samples.in_split(data.errors, "test").select("row_id")
    if rival_names(context.settings, data.task):
        train = data.sample(context.settings.evaluate.max_rows)
        tuned = context.current["fit"]["parameters"].get("catboost", {})
        baseline, pool = data.task.baseline(data.reference), context.run.part("pool_rows").get()
        own = pool[:0] if context.settings.pool.cross_fit else pool
        rivals = fit_rivals(data, train, own, baseline, tuned, context.settings, data.task)
        answers = _answers(data, rivals, train[:1])
    context.write_table("rivals", answers)
    context.write_part("rivals", rivals)
    return {}


def _answers(data: OnSpark, rivals: dict[str, Rival], example: Examples) -> DataFrame:
    """One column a rival: the algorithm that it picks, or what it predicts."""
    test = samples.in_split(data.errors, "test")
    names = np.array(algorithms(data.errors))
    task = data.task
    shared = data.context.scratch.share(rivals)

    def column(values: np.ndarray) -> pa.Array:
        if values.ndim > 1:
            return array_column(values)
        return pa.array(names[values] if values.dtype.kind == "i" else values)

    def answer(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            answers = rival_answers(shared.get(), samples.to_examples(batch, task))
            yield pa.record_batch(
                [batch["row_id"], *map(column, answers.values())], ["row_id", *answers]
            )

    fields = [f"row_id {test.schema['row_id'].dataType.simpleString()}"]
    for name, values in rival_answers(rivals, example).items():
        kind = (
            "array<double>"
            if values.ndim > 1
            else "string"
            if values.dtype.kind == "i"
            else "double"
        )
        fields.append(f"{name} {kind}")
    return map_arrow(samples.example_columns(test), answer, ", ".join(fields))
