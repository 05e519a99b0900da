"""Records and exports spans with OpenTelemetry's SDK, which reads most OTEL_* variables itself."""

import asyncio
import contextlib
import threading
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from deployments.ingress.tracing.sdk_log import adopt_sdk_log
from deployments.ingress.tracing.spans import NO_SPAN, Attributes, Kind, Span, Tracer

_LAST_EXPORT_WAIT_S = 2
_POLL_S = 0.01
_OTLP_INTEGERS = range(-(2**63), 2**63)
_PROPAGATOR = TraceContextTextMapPropagator()


class _SdkSpan(Span):
    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer = tracer
        self._span = span
        self._ids = span.get_span_context()
        self.is_sampled = self._ids.trace_flags.sampled

    @property
    def trace_id(self) -> str:
        return trace.format_trace_id(self._ids.trace_id)

    @property
    def traceparent(self) -> str | None:
        headers: dict[str, str] = {}
        _PROPAGATOR.inject(headers, self._as_parent())
        return headers.get("traceparent")

    def child(self, name: str, kind: Kind = "internal", start_ns: int | None = None) -> Span:
        # The sampler decides once, for the first span that this process has in a trace.
        if not self.is_sampled and self._ids.is_valid and not self._ids.is_remote:
            return NO_SPAN
        span_kind = trace.SpanKind[kind.upper()]
        span = self._tracer.start_span(name, self._as_parent(), span_kind, start_time=start_ns)
        return _SdkSpan(self._tracer, span)

    def rename(self, name: str) -> None:
        self._span.update_name(name)

    def set(self, attributes: Attributes) -> None:
        kept = {}
        for name, value in attributes.items():
            # A client may send a number, such as a seed, that is too large for OTLP.
            is_too_large = isinstance(value, int) and value not in _OTLP_INTEGERS
            if value is not None and not is_too_large:
                kept[name] = value
        self._span.set_attributes(kept)

    def end(self, error_type: str | None = None, end_ns: int | None = None) -> None:
        if error_type:
            self._span.set_attribute("error.type", error_type)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end(end_ns)

    def _as_parent(self) -> Context:
        return trace.set_span_in_context(self._span, Context())


class SdkTracer(Tracer):
    """Spans wait in a bounded queue for a thread to export them, so no request waits for that."""

    is_on = True

    def __init__(self, exporter: str, protocol: str) -> None:
        adopt_sdk_log()
        # The provider is not made the global one, through which other libraries would send too.
        self._provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(exporter, protocol)))
        self._tracer = self._provider.get_tracer("rayloom", version("rayloom"))

    def remote_span(self, traceparent: str | None, tracestate: str | None = None) -> Span:
        headers = {"traceparent": traceparent or "", "tracestate": tracestate or ""}
        context = _PROPAGATOR.extract(headers)
        return _SdkSpan(self._tracer, trace.get_current_span(context))

    async def close(self) -> None:
        # The SDK waits 30 seconds for a silent receiver. A daemon thread can be left to do so.
        closing = threading.Thread(target=self._provider.shutdown, name="last-export", daemon=True)
        closing.start()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_EXPORT_WAIT_S):
                while closing.is_alive():  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_S)


def _resource() -> Resource:
    """What the variables say of this service, with Rayloom's name unless they give another."""
    from_variables = Resource.create()
    resource = Resource({SERVICE_VERSION: version("rayloom")}).merge(from_variables)
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        return resource.merge(Resource({SERVICE_NAME: "rayloom"}))
    return resource


def _exporter(name: str, protocol: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter()
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {name!r}.")
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    raise ValueError(f"The OTLP protocol must be http/protobuf or grpc, not {protocol!r}.")
