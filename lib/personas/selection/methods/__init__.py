"""The methods, one file each, and where they are registered."""

from personas.config import Settings
from personas.errors import SettingsError
from personas.selection.methods.base import Method
from personas.selection.methods.informed import Informed
from personas.selection.methods.informed_classes import InformedForClasses
from personas.selection.methods.paper import Paper
from personas.selection.methods.route import Route, RouteByErrors
from personas.tasks.losses import NumberLoss, loss_named
from personas.tasks.task import Classification, PerformanceTable, Regression, Task

METHODS: dict[type[Task], dict[str, type[Method]]] = {
    Regression: {"informed": Informed, "route": Route, "paper": Paper},
    Classification: {"informed": InformedForClasses, "route": RouteByErrors, "paper": Paper},
    PerformanceTable: {"route": RouteByErrors},
}


def method_for(settings: Settings, classes: tuple[str, ...] = ()) -> Method:
    """Refuses settings that name no method or loss, or that the method cannot follow."""
    task = _task(settings, classes)
    if settings.method not in (known := METHODS[type(task)]):
        listed = " or ".join(", ".join(map(repr, known)).rsplit(", ", 1))
        raise SettingsError(f"method is {settings.method!r}: for this table it should be {listed}")
    return known[settings.method](task, settings)


def _task(settings: Settings, classes: tuple[str, ...]) -> Task:
    try:
        loss = loss_named(settings.loss or "absolute")
    except ValueError as error:
        raise SettingsError(str(error)) from None
    if settings.data.performance:
        return PerformanceTable(loss, settings.data.cutoff)
    return Regression(loss) if isinstance(loss, NumberLoss) else Classification(loss, classes)
