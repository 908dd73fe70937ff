"""Define errors that a user can fix. Each message is one line: the cause, then the fix."""


class PersonasError(Exception):
    """The base class of every error that a user can fix. Its message names the cause and the fix.

    Examples
    --------
    >>> try:
    ...     personas.load("runs/houses").predict({"size": 100})
    ... except personas.PersonasError as error:
    ...     print("area" in str(error))
    True
    """


class SettingsError(PersonasError, ValueError):
    """A setting or argument has to change."""


class InputError(PersonasError, ValueError):
    """The input table has to change, or be described by a setting."""


class RunError(PersonasError):
    """The run folder is not in the state that the command needs."""


class OutputError(PersonasError, OSError):
    """A result cannot be stored."""


class DriftError(PersonasError):
    """New rows are further from the validation rows than the user allows."""


class SetupError(PersonasError):
    """The machine or the Spark session lacks something."""
