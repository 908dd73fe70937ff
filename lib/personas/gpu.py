"""Decide whether a library may use a GPU, and what happens when that fails.

Under `device: auto` a fault costs one line in the log, and under `cuda` it is an error.
"""

import logging
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from personas.errors import SettingsError

Part = TypeVar("Part")
Result = TypeVar("Result")

log = logging.getLogger(__name__)


ABSENT = "it finds no GPU"
EFFORT = 3  # on a large table, a network that has a GPU takes this many times as many steps

_TRIAL_SECONDS = 120
# With a driver that is too old, or a card that their wheel has no kernels for, these abort.
_TRIALS = {
    "FAISS": """
import faiss, numpy
if not faiss.get_num_gpus():
    raise SystemExit({absent!r})
index = faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, faiss.IndexFlatL2(2))
index.add(rows := numpy.eye(2, dtype="float32"))
index.search(rows, 1)
""",
    "CatBoost": """
import catboost.utils
if not catboost.utils.get_gpu_device_count():
    raise SystemExit({absent!r})
options = dict(task_type="GPU", gpu_ram_part=0.05, verbose=False, allow_writing_files=False)
catboost.CatBoostRegressor(2, **options).fit([[0], [1], [2]], [0, 1, 2])
""",
}
_lent: ContextVar[int | None] = ContextVar("lent", default=None)
_given: ContextVar[int | None] = ContextVar("given", default=None)


def is_usable(library: str, device: str, is_required: bool = True) -> bool:
    """Tell whether the library can work on a GPU here. Where none is required, none is no fault."""
    if device == "cpu":
        return False
    found = fault(library)
    if found and (found != ABSENT or (is_required and device == "cuda")):
        give_up(library, found, device)
    return not found


def give_up(library: str, cause: object, device: str = "auto") -> None:
    """Announce that the CPU takes over, or refuse that if the settings ask for a GPU."""
    cause = " ".join(str(cause).split())[:200]
    if device == "cuda":
        raise SettingsError(
            f"device is cuda, and {library} cannot work there: {cause}; set device to auto or cpu"
        )
    _warn_once(f"{library} works on the CPU, since it cannot use the GPU: {cause}")


@cache
def fault(library: str) -> str | None:
    """Say why the library cannot use this machine's GPU."""
    return _torch_fault() if library == "PyTorch" else fault_in_child(_TRIALS[library])


def fault_in_child(code: str) -> str | None:
    """Run the code in another process, and return its last words if it fails."""
    command = [sys.executable, "-P", "-c", code.format(absent=ABSENT)]
    try:
        ended = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TRIAL_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"a trial gave no answer in {_TRIAL_SECONDS} s"
    said = ended.stderr.strip().splitlines() or [f"a trial ended with status {ended.returncode}"]
    return said[-1] if ended.returncode else None


def given(number: int | None) -> AbstractContextManager[None]:
    """Note, for the length of a task, the number of the GPU that Spark gave it."""
    return _holding(_given, number)


def is_given() -> bool:
    return _given.get() is not None


def given_number() -> int:
    """Return the number of this task's GPU, or else of the machine's first."""
    return _given.get() or 0


def lending(number: int | None) -> AbstractContextManager[None]:
    """Let the members that are fitted inside use the GPU with this number."""
    return _holding(_lent, number)


@contextmanager
def _holding(variable: ContextVar[int | None], number: int | None) -> Iterator[None]:
    token = variable.set(number)
    try:
        yield
    finally:
        variable.reset(token)


def on_lent_gpu(library: str, fit: Callable[[int | None], Result]) -> Result:
    """Call `fit` with the number of this task's GPU. With none, or if that fails, give it None."""
    if (number := _lent.get()) is not None and is_usable(library, "auto"):
        try:
            return fit(number)
        except Exception as error:  # a fault of the fit itself comes again on the CPU
            give_up(library, error)
    return fit(None)


def _torch_fault() -> str | None:
    """Say why PyTorch cannot use the GPU, or return None if it can.

    A binary runs on later cards of its major version, and `compute` code on all later ones.
    """
    import torch

    if not torch.cuda.is_available():
        return ABSENT
    major, minor = torch.cuda.get_device_capability()
    for build in torch.cuda.get_arch_list():
        kind, _, digits = build.rstrip("af").partition("_")
        if not digits.isdigit():  # not CUDA's
            return None
        built = divmod(int(digits), 10)
        if built <= (major, minor) and (kind == "compute" or built[0] == major):
            return None
    return f"this build has no kernels for compute capability {major}.{minor}"


@cache
def _warn_once(text: str) -> None:
    log.warning(text)


def lent_to_task(device: str, work: Callable[[Part], Result], part: Part) -> Result:
    """Lend the work the GPU that Spark gave this task. Under `cuda`, the machine's will do."""
    has_one = device == "cuda" or (device == "auto" and is_given())
    with lending(given_number() if has_one else None):
        return work(part)
