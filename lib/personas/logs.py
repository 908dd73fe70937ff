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
