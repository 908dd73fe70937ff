"""The methods, one file each, and where they are registered."""

from personas.config import Settings
from personas.errors import SettingsError
from personas.selection.methods.base import Method
from personas.selection.methods.informed import Informed
from personas.selection.methods.paper import Paper
from personas.selection.methods.route import Route, RouteByRegret
from personas.tasks.losses import LOSSES
from personas.tasks.task import PerformanceTable, Regression, Task

METHODS: dict[type[Task], dict[str, type[Method]]] = {
    Regression: {"informed": Informed, "route": Route, "paper": Paper},
    PerformanceTable: {"route": RouteByRegret},
}


def method_for(settings: Settings) -> Method:
    """Refuses settings that name no method or loss, or that the method cannot follow."""
    task = PerformanceTable if settings.data.performance else Regression
    for key, known in {"method": [*METHODS[task]], "loss": [*LOSSES]}.items():
        if (name := getattr(settings, key)) not in known:
            listed = " or ".join(", ".join(map(repr, known)).rsplit(", ", 1))
            raise SettingsError(f"{key} is {name!r}: for this table it should be {listed}")
    return METHODS[task][settings.method](task(LOSSES[settings.loss]()), settings)
