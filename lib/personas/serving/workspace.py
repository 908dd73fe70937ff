"""Find a scratch folder for a command that only reads its run, and may not write there."""

import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from personas.engine import Engine, Scratch, scratch_in
from personas.errors import OutputError
from personas.filesystem import catalog, files
from personas.serving import outputs
from personas.store.run_folder import RunFolder

_SECONDS_A_WEEK = 7 * 86_400


@contextmanager
def serving_scratch(engine: Engine, run: RunFolder, output: str = "") -> Iterator[Scratch]:
    """Yield a folder in the run. If that is read-only, it is local or else in the `output`."""
    if _is_writable(parent := f"{run.work}/serving"):
        parent = _for_this_week(parent)
    elif engine.is_one_machine or not output or catalog.is_name(output):
        parent = tempfile.gettempdir()
    else:
        outputs.mark(output)
        parent = _for_this_week(f"{output}/_scratch")
    with scratch_in(engine, parent) as scratch:
        engine.prove_shared(scratch.folder)
        yield scratch


def _is_writable(folder: str) -> bool:
    try:
        files.write(trial := f"{folder}/{uuid.uuid4().hex}", b"")
    except OutputError:
        return False
    files.delete(trial)
    return True


def _for_this_week(parent: str) -> str:
    """Remove earlier weeks. Selections hold no claim, so only age shows that one was killed."""
    week = int(time.time() // _SECONDS_A_WEEK)
    for name in filter(str.isdigit, files.names_in(parent)):
        if int(name) < week - 1:
            files.remove(f"{parent}/{name}")
    return f"{parent}/{week}"
