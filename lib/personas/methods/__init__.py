"""Register the methods.

`paper`, `informed` and `route` each put theirs together from the other files.
"""

from collections.abc import Callable

from personas.config import Settings
from personas.errors import SettingsError
from personas.methods.informed import Informed, InformedForClasses
from personas.methods.method import Method, check_settings
from personas.methods.paper import Paper
from personas.methods.route import Route, RouteByErrors
from personas.tasks.losses import NumberLoss, loss_named
from personas.tasks.task import Classification, PerformanceTable, Regression, Task

METHODS: dict[type[Task], dict[str, Callable[[Task, Settings], Method]]] = {
    Regression: {"informed": Informed, "route": Route, "paper": Paper},
    Classification: {"informed": InformedForClasses, "route": RouteByErrors, "paper": Paper},
    PerformanceTable: {"route": RouteByErrors},
}


def method_for(settings: Settings, classes: tuple[str, ...] = ()) -> Method:
    """Return the method, or refuse settings that name no method or loss, or do not suit it."""
    task = _task(settings, classes)
    if settings.method not in (known := METHODS[type(task)]):
        listed = " or ".join(", ".join(map(repr, known)).rsplit(", ", 1))
        raise SettingsError(f"method is {settings.method!r}: for this table it should be {listed}")
    check_settings(method := known[settings.method](task, settings))
    return method


def _task(settings: Settings, classes: tuple[str, ...]) -> Task:
    try:
        loss = loss_named(settings.loss or "absolute")
    except ValueError as error:
        raise SettingsError(str(error)) from None
    if settings.data.performance:
        return PerformanceTable(loss, settings.data.cutoff)
    return Regression(loss) if isinstance(loss, NumberLoss) else Classification(loss, classes)
