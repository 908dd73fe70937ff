"""How long each stage would take on one executor and on four, from Spark's log of its tasks.

Tasks are replayed in their order, each on the first free executor. While no task ran, the driver
worked alone. Spark stages are taken one after another, even where they could overlap.
"""

import heapq
import json

import numpy as np
import pandas as pd

EXECUTORS = 4


def tasks_in(event_log):
    with event_log.open() as lines:
        ends = [json.loads(line) for line in lines if '"SparkListenerTaskEnd"' in line[:40]]
    tasks = pd.DataFrame(
        {
            "spark_stage": end["Stage ID"],
            "start": end["Task Info"]["Launch Time"] / 1000,
            "end": end["Task Info"]["Finish Time"] / 1000,
        }
        for end in ends
    )
    return tasks.assign(seconds=tasks["end"] - tasks["start"]).sort_values("start")


def makespan(durations):
    free_at = [0.0] * EXECUTORS
    for seconds in durations:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def critical_paths(tasks, began, parts):
    """By part, as `watch` returned them: the seconds on one executor and on four."""
    paths = {}
    for name, part in parts.items():
        own = tasks[tasks["start"].between(began, began := began + part["seconds"], "left")]
        uncovered_from = np.fmax(own["start"], own["end"].cummax().shift())
        driver = part["seconds"] - (own["end"] - uncovered_from).clip(0).sum()
        one = driver + own["seconds"].sum()
        several = driver + sum(makespan(each) for _, each in own.groupby("spark_stage")["seconds"])
        # Amdahl's law, solved for the share of the work that is serial.
        serial = (EXECUTORS * several / one - 1) / (EXECUTORS - 1)
        paths[name] = {"driver": driver, "one": one, "four": several, "serial": serial}
    return paths
