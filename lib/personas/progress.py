"""Which of a run's steps are current: each remembers the settings and inputs that it used."""

import hashlib
import json
import logging
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from personas.errors import RunError
from personas.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    after: tuple[str, ...]
    settings: tuple[str, ...] = ()


STEPS = {
    "prepare": Step((), ("seed", "data", "csv", "columns", "split")),
    "fit": Step(("prepare",), ("pool",)),
    "score": Step(("fit",)),
    "normalize": Step(("score",), ("normalize",)),
    "pairs": Step(("normalize",), ("pairs",)),
    "train": Step(("pairs",), ("method", "train", "select.k")),
    "index": Step(("train",), ("index", "select")),
    "select": Step(("index",)),
    "rivals": Step(("score",), ("evaluate", "select.k")),
    "evaluate": Step(("select", "rivals")),
}


def is_current(run: RunFolder, name: str) -> bool:
    return (
        name in run.stages
        and all(is_current(run, earlier) for earlier in STEPS[name].after)
        and run.stages[name]["inputs"] == _inputs(run, name)
    )


def require(run: RunFolder, *names: str) -> None:
    """Refuse to build on a step that is unfinished or out of date, naming the first such."""
    for name in names:
        require(run, *STEPS[name].after)
        if not is_current(run, name):
            raise RunError(
                f"the {name} stage is unfinished or out of date; "
                f"first run: personas {name} {'...' if name == 'prepare' else f'--run {run.root}'}"
            )


def perform(run: RunFolder, name: str, work: Callable[[], dict[str, Any]]) -> None:
    """Do a step and record the facts that it returns. It calls `withdraw` before it writes."""
    require(run, *STEPS[name].after)
    log.info(f"[{name}]")
    start = time.perf_counter()
    facts = work()
    seconds = round(time.perf_counter() - start, 1)
    run.stages[name] = {"id": uuid.uuid4().hex, "inputs": _inputs(run, name), "seconds": seconds}
    run.stages[name] |= facts
    run.save()
    log.info(f"{name} took {seconds:.0f} s")


def withdraw(run: RunFolder, name: str) -> None:
    """From here until the step is done, its outputs may be half new and must not be trusted."""
    run.stages.pop(name, None)
    run.save()


def _inputs(run: RunFolder, name: str) -> str:
    used: list[Any] = [run.stages[earlier]["id"] for earlier in STEPS[name].after]
    # Without defaults, so that a release that adds a setting outdates no stored run.
    chosen = run.settings.model_dump(mode="json", exclude_defaults=True)
    for key in STEPS[name].settings:
        section, _, leaf = key.partition(".")
        used.append(chosen.get(section, {}).get(leaf) if leaf else chosen.get(section))
    return digest(used)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
