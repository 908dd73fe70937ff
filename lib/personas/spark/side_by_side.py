"""Independent fits on the executors, one Spark task each."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark.sql import SparkSession

from personas.spark.scratch import Scratch
from personas.store import files


def on_executors(
    spark: SparkSession, scratch: Scratch, fits: Sequence[Callable[[], Any]]
) -> list[Any]:
    """Their results. Fits, their rows and their models are too large to travel with a task."""
    if not fits:
        return []
    shared, folder = scratch.share(fits), scratch.place()

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for number in batch["id"].to_pylist():
                files.write(f"{folder}/{number}", cloudpickle.dumps(shared.get()[number]()))
            yield batch

    spark.range(len(fits), numPartitions=len(fits)).mapInArrow(run, "id long").collect()
    return [pickle.loads(files.read(f"{folder}/{number}")) for number in range(len(fits))]
