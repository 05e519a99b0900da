import logging
import os

import pytest

from deployments.ingress.tracing import sdk
from deployments.logs import configure_logging
from tests.support.traces import receiving


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    # Stopping an ingress then delivers all of its spans, however busy the machine is.
    monkeypatch.setattr(sdk, "_LAST_EXPORT_WAIT_S", 120)


@pytest.fixture
def receiver(no_variables, monkeypatch):
    with receiving() as started:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", started.url)
        yield started


@pytest.fixture
def log(tmp_path):
    """The file that gets Rayloom's log, in the form in which a server writes it."""
    logger = logging.getLogger("deployments")
    before = (logger.handlers, logger.propagate, logger.level)
    configure_logging("info")
    path = tmp_path / "log"
    with path.open("w") as stream:
        logger.handlers[0].setStream(stream)
        yield path
        logger.handlers, logger.propagate, level = before
        logger.setLevel(level)
