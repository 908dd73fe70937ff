"""Run Python on Spark's executors so that a task always ends. Every UDF goes through here.

Spark and its Python worker share one TCP connection. If the worker writes while Spark is still
sending, and the kernel drops packets from a full receive buffer, both wait for ever. So a UDF first
takes in its whole input, and only then answers. A worker that hangs for any other reason ends
itself, and Spark tries the task again.
"""

import faulthandler
import math
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, TypeVar

import pandas as pd
import psutil
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from personas import gpu, threads

Batch = TypeVar("Batch")
Answer = TypeVar("Answer")

STALL_SECONDS = 300.0

_LEAST_WORK_SECONDS = 0.05  # of processor time, in that long
_BYTES_IN_MEMORY = 16 << 20


def map_arrow(
    frame: DataFrame,
    function: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]],
    schema: StructType | str,
) -> DataFrame:
    """Call Spark's `mapInArrow`."""
    return frame.mapInArrow(_without_stalls(function), schema)


def pandas_udf(
    function: Callable[[Iterable[Any]], Iterator[pd.DataFrame]], schema: StructType
) -> Callable[..., Column]:
    """Make a pandas UDF from several columns to a struct, which runs once for each row."""
    guarded = _without_stalls(function)

    def hinted(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        return guarded(batches)  # Spark reads the kind of UDF from these annotations

    # Without the mark, a filter on the answer would make Spark run the function a second time.
    return F.pandas_udf(hinted, schema).asNondeterministic()  # type: ignore[call-overload]


def _without_stalls(
    function: Callable[[Iterable[Batch]], Iterator[Answer]],
) -> Callable[[Iterable[Batch]], Iterator[Answer]]:
    patience = STALL_SECONDS

    def guarded(batches: Iterable[Batch]) -> Iterator[Answer]:
        # Only the function is watched. Spark may take any time to send rows, or to take answers.
        with _spooled(batches) as arrived, threads.for_rows(math.inf), gpu.given(_task_gpu()):
            with _ending_if_idle(patience):
                answers = iter(function(arrived))
            while True:
                with _ending_if_idle(patience):
                    if not (answer := list(islice(answers, 1))):
                        return
                yield from answer

    return guarded


def _task_gpu() -> int | None:
    """Return the number of the GPU that Spark gave this task."""
    given = task.resources().get("gpu") if (task := TaskContext.get()) else None
    return next((int(each) for each in (given.addresses if given else ()) if each.isdigit()), None)


@contextmanager
def _spooled(batches: Iterable[Batch]) -> Iterator[Iterator[Batch]]:
    """Wait for the last batch, and then give them all. They wait on the executor's scratch disk."""
    folder = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
    folder = folder if os.access(folder, os.W_OK) else tempfile.gettempdir()
    with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=folder) as spool:
        count = 0
        for batch in batches:
            pickle.dump(batch, spool, pickle.HIGHEST_PROTOCOL)
            count += 1
        spool.seek(0)
        yield (pickle.load(spool) for _ in range(count))


@contextmanager
def _ending_if_idle(seconds: float) -> Iterator[None]:
    """End this process if it does no work for that long. A slow fit is work, and goes on."""
    finished = threading.Event()

    def watch() -> None:
        before = -math.inf
        while not finished.wait(seconds):
            if abs((now := _processor_seconds()) - before) < _LEAST_WORK_SECONDS:
                print(f"personas: no progress for {seconds:g} s, so the task ends", file=sys.stderr)
                faulthandler.dump_traceback()
                os._exit(1)
            before = now

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _processor_seconds() -> float:
    """Count the time of this process and its children, since a user's model may work in those."""
    total = 0.0
    for process in (own := psutil.Process(), *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
