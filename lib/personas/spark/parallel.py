"""Independent work on the executors, one Spark task a part."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import cloudpickle
import pyarrow as pa
from pyspark.sql import SparkSession

from personas.filesystem import files
from personas.spark.scratch import Scratch
from personas.spark.udfs import map_arrow

Part = TypeVar("Part")
Result = TypeVar("Result")


def on_executors(
    spark: SparkSession, scratch: Scratch, work: Callable[[Part], Result], parts: Sequence[Part]
) -> list[Result]:
    """Rows and models are too large to travel with a task, so they go through storage.

    Each task reads its own copy of the `work`, and may change it.
    """
    if not parts:
        return []
    folder = scratch.place()

    def put(name: str, value: object) -> None:
        files.write(f"{folder}/{name}", cloudpickle.dumps(value))

    def get(name: str) -> Any:
        return pickle.loads(files.read(f"{folder}/{name}"))

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for number in batch["id"].to_pylist():
                put(f"result-{number}", get("work")(get(f"part-{number}")))
            yield batch

    put("work", work)
    for number, part in enumerate(parts):
        put(f"part-{number}", part)
    map_arrow(spark.range(len(parts), numPartitions=len(parts)), run, "id long").collect()
    return [get(f"result-{number}") for number in range(len(parts))]
