import logging
import re
import time

from personas.spark import heartbeat
from personas.spark.udfs import map_arrow


def test_a_long_job_tells_its_progress_and_the_time_left(spark, monkeypatch, caplog):
    monkeypatch.setattr(heartbeat, "SILENT_SECONDS", 0.1)
    caplog.set_level(logging.INFO, "personas")

    def slowly(batches):
        time.sleep(0.3)
        yield from batches

    tasks = 8 * spark.sparkContext.defaultParallelism
    with heartbeat.heartbeat(spark):
        map_arrow(spark.range(tasks, numPartitions=tasks), slowly, "id long").collect()
    assert re.search(rf"\d+ of {tasks} tasks of this step are done; about \d+ s left", caplog.text)
