"""Decides from the standard OTEL_* variables whether an ingress traces its requests."""

import logging
import os

from deployments.ingress.tracing.spans import NO_TRACER, Tracer

logger = logging.getLogger(__name__)


def start_tracer() -> Tracer:
    """A mistake in the variables is logged, and the ingress then serves without traces."""
    exporter = _variable("OTEL_TRACES_EXPORTER").lower()
    is_disabled = _variable("OTEL_SDK_DISABLED").lower() == "true" or exporter == "none"
    # The SDK by itself would export to localhost even if no variable were set.
    is_asked_for = exporter or _otlp_variable("ENDPOINT")
    if is_disabled or not is_asked_for:
        return NO_TRACER
    # Only an ingress that traces pays for this import.
    from deployments.ingress.tracing.sdk import SdkTracer

    protocol = _otlp_variable("PROTOCOL").lower()
    try:
        return SdkTracer(exporter or "otlp", protocol or "http/protobuf")
    except Exception as error:  # The SDK raises errors of many kinds for a bad value.
        logger.error("Traces are off, as the OTEL_* variables cannot be used: %s", error)
        return NO_TRACER


def _otlp_variable(setting: str) -> str:
    """The variable for traces wins over the one for all signals."""
    for_traces = _variable(f"OTEL_EXPORTER_OTLP_TRACES_{setting}")
    return for_traces or _variable(f"OTEL_EXPORTER_OTLP_{setting}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
