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
    """Report that a setting or argument has to change."""


class InputError(PersonasError, ValueError):
    """Report that the input table has to change, or be described by a setting."""


class RunError(PersonasError):
    """Report that the run folder is not in the state that the command needs."""


class OutputError(PersonasError, OSError):
    """Report that a result cannot be stored."""


class DriftError(PersonasError):
    """Report that new rows are further from the validation rows than the user allows."""


class SetupError(PersonasError):
    """Report that the machine or the Spark session lacks something."""
