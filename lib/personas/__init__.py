"""Select an algorithm for each row, on Spark. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from personas.errors import PersonasError

if TYPE_CHECKING:
    from personas.api.runs import Run, load
    from personas.api.training import run
    from personas.estimators import PersonaClassifier, PersonaRegressor, PersonaSelector

__version__ = "0.1.0"
__all__ = [
    "PersonaClassifier",
    "PersonaRegressor",
    "PersonaSelector",
    "PersonasError",
    "Run",
    "load",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'personas' has no attribute {name!r}")
    module = {"run": "api.training", "load": "api.runs", "Run": "api.runs"}.get(name, "estimators")
    return getattr(import_module(f"personas.{module}"), name)


def __dir__() -> list[str]:
    return __all__
