"""Fit the rivals on train rows, and record their answers for the test rows."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from personas.config import Settings
from personas.method.pool import PoolRows
from personas.method.rivals import Rivals, rival_names
from personas.stages import examples
from personas.stages.frames import algorithms
from personas.storage.shared import Shared


def rival_answers(
    errors: DataFrame,
    pool: PoolRows,
    catboost_parameters: dict[str, object],
    settings: Settings,
    share: Callable[[Rivals], Shared[Rivals]],
) -> DataFrame:
    """One column a rival: the algorithm that it picks, or the value that it predicts."""
    test = examples.in_split(errors, "test")
    if not rival_names(settings):
        return test.select("row_id")
    width, names = len(pool.level_counts), np.array(algorithms(errors))
    train = examples.examples_in(errors, "train", settings.evaluate.max_rows, width)
    tuning = examples.validation_rows(errors, width).tuning
    if settings.pool.cross_fit:  # then these are train rows
        pool = pool.subset(slice(0))
    rivals = Rivals.fit(
        train, tuning, pool, examples.baseline(errors), catboost_parameters, settings
    )
    shared = share(rivals)

    def answer(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            rows = examples.to_examples(batch)
            answers = shared.get().predict(rows.features, rows.predictions)
            columns = {
                name: pa.array(names[values] if values.dtype.kind == "i" else values)
                for name, values in answers.items()
            }
            yield pa.RecordBatch.from_pydict({"row_id": batch["row_id"], **columns})

    schema = test.select("row_id").schema
    for name, values in rivals.predict(train.features[:1], train.predictions[:1]).items():
        schema.add(name, "string" if values.dtype.kind == "i" else "double")
    return examples.example_columns(test).mapInArrow(answer, schema)
