"""Sets up Rayloom's log in each of its processes."""

import logging


def configure_logging(level: str) -> None:
    """Sends Rayloom's log to standard error, which Ray keeps and forwards to `serve run`."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    package_logger = logging.getLogger("deployments")
    package_logger.handlers = [handler]
    package_logger.propagate = False
    set_log_level(level)


def set_log_level(level: str) -> None:
    logging.getLogger("deployments").setLevel(level.upper())
