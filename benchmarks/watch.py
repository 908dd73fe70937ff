"""Measure the time and memory of a process and all that it starts, such as Spark's workers."""

import re
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress

import psutil

SECONDS_BETWEEN_LOOKS = 2
FIGURES = ("seconds", "cpu_seconds", "gigabytes", "driver_gigabytes")


class Meter:
    """By part: wall seconds, CPU seconds, and the peak memory of all processes and of the first.

    It looks again and again, because a worker that ends takes its record with it.
    """

    def __init__(self, process=None, part="start"):
        self.process, self.part = process or psutil.Process(), part
        self.parts = defaultdict(lambda: dict.fromkeys(FIGURES, 0.0))
        self.spent, self.since = {}, time.perf_counter()
        self.lock, self.finished = threading.Lock(), threading.Event()

    def __enter__(self):
        self.look()
        self.parts.clear()  # what came before does not count
        threading.Thread(target=self.keep_looking, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.finished.set()
        self.look()

    def keep_looking(self):
        while not self.finished.wait(SECONDS_BETWEEN_LOOKS):
            self.look()

    def look(self):
        with self.lock:
            figures, memory = self.parts[self.part], {}
            for process in family(self.process):
                with suppress(psutil.Error):
                    total = sum(process.cpu_times()[:2])
                    figures["cpu_seconds"] += total - self.spent.get(process, 0)
                    self.spent[process] = total
                    memory[process] = (
                        process.memory_full_info().pss / 1e9
                    )  # shared pages count once
            peaks = {
                "gigabytes": sum(memory.values()),
                "driver_gigabytes": memory.get(self.process, 0),
            }
            figures |= {name: max(figures[name], peaks[name]) for name in peaks}
            now = time.perf_counter()
            figures["seconds"] += now - self.since
            self.since = now


def watch(command, environment=None):
    """Run a command, and measure each part that announces itself with a line like `[name]`."""
    child = psutil.Popen(
        list(map(str, command)),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    with Meter(child) as meter:
        for line in child.stdout:
            print(line, end="", file=sys.stderr, flush=True)
            if announced := re.fullmatch(r"\[(\w+)\]\n", line):
                meter.look()
                meter.part = announced[1]
    if child.wait():
        raise SystemExit(f"failed: {' '.join(child.args)}")
    return dict(meter.parts)


def family(process):
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []
