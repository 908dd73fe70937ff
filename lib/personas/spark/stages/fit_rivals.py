"""Fit the rivals on train rows, and record their answers for the test rows."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from personas.analysis.rivals import Rivals, rival_names
from personas.spark import samples
from personas.spark.context import Context, Facts
from personas.spark.frames import algorithms
from personas.spark.training_rows import OnSpark
from personas.tasks.examples import Baseline


def perform(context: Context) -> Facts:
    context.write_table("rivals", _answers(context, OnSpark(context)))
    return {}


def _answers(context: Context, data: OnSpark) -> DataFrame:
    """One column a rival: the algorithm that it picks, or the value that it predicts."""
    settings, test = context.settings, samples.in_split(data.errors, "test")
    if not rival_names(settings):
        return test.select("row_id")
    pool, names = context.run.part("pool_rows").get(), np.array(algorithms(data.errors))
    if settings.pool.cross_fit:  # then these are train rows
        pool = pool.subset(slice(0))
    train, baseline = data.sample(settings.evaluate.max_rows), Baseline.of(data.mean_errors)
    tuned = context.current["fit"]["parameters"].get("catboost", {})
    rivals = Rivals.fit(
        train, data.tuning, pool, baseline, tuned, settings, context.method.task.loss
    )
    shared = context.scratch.share(rivals)

    def answer(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            rows = samples.to_examples(batch)
            answers = shared.get().predict(rows.features, rows.predictions)
            columns = {
                name: pa.array(names[values] if values.dtype.kind == "i" else values)
                for name, values in answers.items()
            }
            yield pa.RecordBatch.from_pydict({"row_id": batch["row_id"], **columns})

    schema = test.select("row_id").schema
    for name, values in rivals.predict(train.features[:1], train.predictions[:1]).items():
        schema.add(name, "string" if values.dtype.kind == "i" else "double")
    return samples.example_columns(test).mapInArrow(answer, schema)
