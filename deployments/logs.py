"""Sends the package's log to standard error, which Ray forwards and keeps."""

import logging


def configure_logging(level: str) -> None:
    package = logging.getLogger("deployments")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    package.handlers = [handler]
    package.setLevel(level.upper())
    package.propagate = False
