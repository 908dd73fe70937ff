"""Define errors that a user can fix. Each message is one line: the cause, then the fix."""


class PersonasError(Exception):
    """Every refusal derives from this. The command line prints these without a traceback."""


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
