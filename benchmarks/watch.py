"""Run a command, and measure each part of it that announces itself with a line like `[name]`."""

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


def watch(command, environment=None):
    """By part: wall seconds, CPU seconds, and the peak memory of all processes and of the first."""
    child = psutil.Popen(
        list(map(str, command)),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    parts = defaultdict(lambda: dict.fromkeys(FIGURES, 0.0))
    part, since, spent = "start", time.perf_counter(), {}
    lock, finished = threading.Lock(), threading.Event()

    def look():
        nonlocal since
        with lock:
            memory = {}
            for process in family(child):
                with suppress(psutil.Error):
                    total = sum(process.cpu_times()[:2])
                    parts[part]["cpu_seconds"] += total - spent.get(process, 0)
                    spent[process] = total
                    memory[process] = (
                        process.memory_full_info().pss / 1e9
                    )  # shared pages count once
            peaks = {"gigabytes": sum(memory.values()), "driver_gigabytes": memory.get(child, 0)}
            parts[part] |= {name: max(parts[part][name], peaks[name]) for name in peaks}
            now = time.perf_counter()
            parts[part]["seconds"] += now - since
            since = now

    def keep_looking():
        while not finished.wait(SECONDS_BETWEEN_LOOKS):
            look()

    threading.Thread(target=keep_looking, daemon=True).start()
    for line in child.stdout:
        print(line, end="", file=sys.stderr, flush=True)
        if announced := re.fullmatch(r"\[(\w+)\]\n", line):
            look()
            part = announced[1]
    finished.set()
    look()
    if child.wait():
        raise SystemExit(f"failed: {' '.join(child.args)}")
    return dict(parts)


def family(process):
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []
