"""Say how far Spark has come whenever a long piece of work would otherwise be silent."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from personas.logs import duration, time_left
from personas.spark.session import is_classic

log = logging.getLogger(__name__)

SILENT_SECONDS = 20.0

_LOOKS = 20  # in that time
_TELLING = 3  # fewer tasks say little about the others


class Tasks(NamedTuple):
    """Count the tasks of one Spark stage."""

    stage: int
    done: int
    total: int


class _LastHeard(logging.Handler):
    at = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self.at = time.monotonic()


@contextmanager
def heartbeat(spark: SparkSession) -> Iterator[None]:
    finished, heard, began = threading.Event(), _LastHeard(), time.monotonic()
    heard.at, first_seen = began, dict[int, float]()

    def beat(active: Callable[[], list[Tasks]]) -> None:
        while not finished.wait(SILENT_SECONDS / _LOOKS):
            now, tasks = time.monotonic(), min(active(), default=None)
            taken = now - first_seen.setdefault(tasks.stage, now) if tasks else 0
            if now - heard.at < SILENT_SECONDS:
                continue
            if tasks and tasks.done and taken:
                left = f"; {time_left(taken, tasks.done, tasks.total)}" * (tasks.done >= _TELLING)
                log.info(f"{tasks.done} of {tasks.total} tasks of this step are done{left}")
            else:
                log.info(f"Still at work after {duration(now - began)}")

    (package := logging.getLogger("personas")).addHandler(heard)
    with _watching(spark) as active:
        (thread := threading.Thread(target=beat, args=(active,), daemon=True)).start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
            package.removeHandler(heard)


@contextmanager
def _watching(spark: SparkSession) -> Iterator[Callable[[], list[Tasks]]]:
    """Yield a way to list the stages that are running. Spark Connect 3.5 has none."""
    latest: list[Tasks] = []

    def tracked() -> list[Tasks]:
        with suppress(Exception):  # a platform may forbid the call, and no job should fail over it
            tracker = spark.sparkContext.statusTracker()
            stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
            return [Tasks(each.stageId, each.numCompletedTasks, each.numTasks) for each in stages]
        return []

    def told(stages: Any, inflight_tasks: int, operation_id: str | None, done: bool) -> None:
        running = (each for each in stages or () if not (done or each.done))
        latest[:] = [Tasks(s.stage_id, s.num_completed_tasks, s.num_tasks) for s in running]

    if is_classic(spark) or not hasattr(type(spark), "registerProgressHandler"):
        yield tracked
        return
    spark.registerProgressHandler(told)
    try:
        yield latest.copy
    finally:
        spark.removeProgressHandler(told)
