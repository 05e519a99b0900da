"""Passes the warnings of OpenTelemetry's SDK to Rayloom's log, without letting them flood it."""

import logging
import math
import time

logger = logging.getLogger(__name__)

_REPEAT_AFTER_S = 300
# These warn of a client's malformed `tracestate` header, and quote it.
_CLIENT_HEADER_LOGGERS = "opentelemetry.trace."
# This one quotes a malformed entry of OTEL_EXPORTER_OTLP_HEADERS, which is usually a secret.
_OWN_HEADER_LOGGER = "opentelemetry.util.re"
_MALFORMED_OWN_HEADER = "An OTLP header is ignored. Write the headers as name=value,name=value."


class _SparingHandler(logging.Handler):
    """While a receiver is down, the SDK warns of each retry and of each span that it drops."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._logged_at: dict[tuple[str, int], float] = {}
        """By the line of the SDK that warned, as its messages differ in their numbers."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith(_CLIENT_HEADER_LOGGERS):
            return
        source = (record.pathname, record.lineno)
        now = time.monotonic()
        if now - self._logged_at.get(source, -math.inf) < _REPEAT_AFTER_S:
            return
        self._logged_at[source] = now
        if record.name == _OWN_HEADER_LOGGER:
            logger.warning("Traces: %s", _MALFORMED_OWN_HEADER)
        else:
            logger.warning("Traces: %s", record.getMessage())


def adopt_sdk_log() -> None:
    sdk_logger = logging.getLogger("opentelemetry")
    sdk_logger.handlers = [_SparingHandler()]
    sdk_logger.propagate = False
