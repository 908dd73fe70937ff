"""Record the library versions behind a run, and tell whether its pickles can be opened here."""

import platform
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from personas import __version__

# The module by which a pickle needs a library, and how many parts of its version must then match.
_PICKLED = {
    "scikit-learn": ("sklearn", 2),
    "catboost": ("catboost", 1),
    "lightgbm": ("lightgbm", 1),
    "numpy": ("numpy", 1),
    "python": ("cloudpickle", 2),  # it stores a notebook's functions as byte code
}
_OTHERS = ("pyspark", "pandas", "pyarrow", "torch", "petastorm", "faiss-gpu", "faiss-cpu")


@cache
def installed() -> dict[str, str]:
    found = {"algorithm-personas": __version__, "python": platform.python_version()}
    for library in (*_PICKLED, *_OTHERS):
        with suppress(PackageNotFoundError):  # a platform's own Spark, or the other FAISS
            found[library] = found.get(library) or version(library)
    return found


def mismatch(recorded: dict[str, str], content: Callable[[], bytes]) -> str | None:
    """Say which library is too unlike the one that made this content, if any is.

    Only a library whose pickles are in the content counts.
    """
    for library, (module, parts) in _PICKLED.items():
        then, now = recorded.get(library), installed().get(library)
        differs = then and now and then.split(".")[:parts] != now.split(".")[:parts]
        if differs and re.search(rb"(?s)\x8c." + module.encode() + rb"[.\x94]", content()):
            return f"was made with {library} {then}, and this is {library} {now}"
    return None
