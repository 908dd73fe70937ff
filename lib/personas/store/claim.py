"""Allow one job at a time to train in a run, or to write to a table.

A job holds the highest-numbered file in `claims/` and keeps it fresh.

Taking over from a dead job means creating the next number, which only one contender can do.
"""

import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psutil

from personas.errors import RunError
from personas.filesystem import files

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_BEAT_SECONDS = 20
_LAPSE_SECONDS = 300
_PATIENCE_SECONDS = 3_600


class _Taken(RunError):
    """Signal that another job holds the claim."""


@contextmanager
def turn(folder: str, what: str) -> Iterator[None]:
    """Wait until no other job holds the claim, and then hold it."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    if other := holder(folder):
        log.info(f"Waiting for {other}, which is writing {what}")
    with ExitStack() as held:
        while True:
            with suppress(_Taken):
                held.enter_context(claim(folder))
                break
            if time.monotonic() > deadline:
                raise RunError(f"another job is still writing {what} ({holder(folder)}); try again")
            time.sleep(_LOOK_SECONDS)
        yield


@contextmanager
def claim(folder: str) -> Iterator[Callable[[], None]]:
    """Claim the run, and yield a check that raises once another job has taken over."""
    _await_a_sign_of_life(folder)
    last, record = _latest(folder)
    if other := _alive(record):
        raise _Taken(f"another training job is working on this run ({other}); wait for it")
    location, token = f"{folder}/{last + 1}", uuid.uuid4().hex
    me = {"host": socket.gethostname(), "pid": os.getpid(), "born": _birth(os.getpid())}

    def content() -> bytes:
        return json.dumps({**me, "token": token, "beat": time.time()}).encode()

    def is_mine() -> bool:
        return _latest(folder)[1].get("token") == token

    def check() -> None:
        if not is_mine():
            raise RunError("another training job has taken over this run, so this one stops")

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            try:
                if is_mine():
                    files.write(location, content())
            except Exception as error:  # S3's are no OSError, and the next beat may get through
                log.warning(f"Could not renew the claim on the run: {error}")

    # If S3's answer was lost, its client tries again and finds the file that it has just made.
    if not (files.create(location, content()) or is_mine()):
        raise _Taken("another training job has just started on this run; wait for it")
    done, heart = threading.Event(), threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield check
    finally:
        done.set()
        heart.join()
        if is_mine():
            for name in sorted(filter(str.isdigit, files.names_in(folder)), key=int):
                files.delete(f"{folder}/{name}")


def holder(folder: str) -> str | None:
    """Say who holds a live claim, if anyone does."""
    return _alive(_latest(folder)[1])


def _latest(folder: str) -> tuple[int, dict[str, Any]]:
    """Return the last claim's number and record. After a release, all contend for number 1."""
    last = max(map(int, filter(str.isdigit, files.names_in(folder))), default=0)
    try:
        return last, dict(json.loads(files.read(f"{folder}/{last}")))
    except FileNotFoundError:  # released
        return 0, {}
    except ValueError:  # its writer died in the act
        return last, {}


def _alive(record: dict[str, Any]) -> str | None:
    if not record:
        return None
    if record["host"] == socket.gethostname():
        is_alive = _birth(record["pid"]) == record["born"]
    else:
        is_alive = time.time() - record["beat"] < _LAPSE_SECONDS
    return f"process {record['pid']} on {record['host']}" if is_alive else None


def _await_a_sign_of_life(folder: str) -> None:
    """Wait until another machine's claim is renewed, or has lapsed.

    A scheduler may retry at once, on another machine. Only time tells that the holder died.
    """
    _, first = _latest(folder)
    if (other := _alive(first)) and first["host"] != socket.gethostname():
        log.info(f"{folder} is claimed by {other}; waiting to see whether that job is alive")
        while _alive(first) and _latest(folder)[1] == first:
            time.sleep(_LOOK_SECONDS)


def _birth(pid: int) -> int | None:
    """Return the seconds after boot, which tell a process from a later one with its number."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return int(round(process.create_time() - psutil.boot_time(), 2))
    except psutil.NoSuchProcess:
        return None
