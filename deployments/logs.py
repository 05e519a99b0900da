"""Sets up Rayloom's log in each of its processes."""

import logging
from contextvars import ContextVar

TRACE_ID: ContextVar[str | None] = ContextVar("trace_id", default=None)
"""The trace of the request or job that the current task works for, if traces are on."""


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """Gives the line that comes before any traceback."""
        line = super().formatMessage(record)
        if trace_id := TRACE_ID.get():
            return f"{line} trace_id={trace_id}"
        return line


def configure_logging(level: str) -> None:
    """Sends Rayloom's log to standard error, which Ray keeps and forwards to `serve run`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(levelname)s %(message)s"))
    package_logger = logging.getLogger("deployments")
    package_logger.handlers = [handler]
    package_logger.propagate = False
    set_log_level(level)


def set_log_level(level: str) -> None:
    logging.getLogger("deployments").setLevel(level.upper())
