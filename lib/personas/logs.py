"""Show the package's progress on standard error."""

import logging
import sys


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(f"{'' if text.startswith('[') else '  '}{prefix}{text}", file=sys.stderr, flush=True)


def show_progress() -> None:
    """Log to standard error, unless the `personas` logger has a handler of the caller's."""
    logger = logging.getLogger("personas")
    if not logger.handlers:
        logger.addHandler(_Progress())
        logger.setLevel(logger.level or logging.INFO)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def time_left(seconds: float, done: int, total: int) -> str:
    """Word the time that the other parts will need, if those that are done took so long."""
    return f"about {duration(seconds * (total - done) / done)} left"
