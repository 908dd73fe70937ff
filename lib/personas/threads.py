"""Decide how many threads any library may use.

The threads of one fit wait for each other thousands of times. If one of them has no core, the
others spin, and the fit can take fifty times as long. So there is never more than one thread for
each core that is free, and a small table gets just one.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache

import joblib
import psutil
from threadpoolctl import ThreadpoolController

_ROWS_A_THREAD = 10_000
_LOOKS, _LOOK_SECONDS = 10, 0.05

_allowed: ContextVar[int] = ContextVar("allowed", default=1)

# OpenMP reads this as it is loaded. By default a waiting thread spins 300 times as long, which is
# ruinous should the machine get busy later. If it slept at once, two threads would gain nothing.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")


@cache
def machine_cores() -> int:
    """Count the cores of this machine, or as many as a container or an affinity mask leaves."""
    return int(joblib.cpu_count())


def cores() -> int:
    """Count the cores of this process. Spark tells a task its share through OMP_NUM_THREADS."""
    told = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(int(told), machine_cores()) if told.isdigit() and int(told) else machine_cores()


def allowed() -> int:
    """Return the number to give a library that takes its count of threads as a parameter."""
    return _allowed.get()


@contextmanager
def for_rows(rows: float) -> Iterator[None]:
    """Limit every library's threads inside the block to what work on so many rows can use.

    Linear algebra always gets one, since its rounding would follow their number.
    """
    wanted = int(min(rows / _ROWS_A_THREAD, cores()))
    count = _available(wanted) if wanted > 1 else 1
    token = _allowed.set(count)
    libraries = _loaded_libraries(len(sys.modules))
    try:
        # In this order, because some builds of BLAS pass their limit on to OpenMP.
        with libraries.limit(limits={"blas": 1}), libraries.limit(limits={"openmp": count}):
            yield
    finally:
        _allowed.reset(token)


def _available(wanted: int) -> int:
    """Return how many of the `wanted` cores are free. Spark may be busy for just a moment more."""
    most = 1
    for _ in range(_LOOKS):
        if (most := max(most, _free_cores())) >= wanted:
            break
    return min(most, wanted)


def _free_cores() -> int:
    """Count the cores that stay idle while this process rests for a moment."""
    busy = psutil.cpu_percent(_LOOK_SECONDS, percpu=True)
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(busy))
    return round(sum(1 - busy[core % len(busy)] / 100 for core in own))


@lru_cache(maxsize=1)
def _loaded_libraries(modules: int) -> ThreadpoolController:
    """Return the controller of the loaded libraries' thread pools.

    Finding them takes milliseconds, so it is done again only when the `modules` have grown.
    """
    return ThreadpoolController()
