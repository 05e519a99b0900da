"""The span of a whole HTTP request, under OpenTelemetry's HTTP conventions."""

from http import HTTPMethod

from starlette.requests import Request

from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.route_table import RouteMatch
from deployments.ingress.tracing.spans import Span, Tracer, error_type_of
from deployments.logs import TRACE_ID


def start_request_span(tracer: Tracer, request: Request) -> Span:
    """Continues the caller's trace or starts one, and puts its id in this task's log lines."""
    method = request.method if request.method in HTTPMethod.__members__ else None
    pattern = RequestContext.of(request).route.pattern
    route = pattern if pattern != RouteMatch.pattern else None
    name = method or "HTTP"
    if route:
        name = f"{name} {route}"
    tracestate = ",".join(request.headers.getlist("tracestate"))
    caller = tracer.remote_span(request.headers.get("traceparent"), tracestate)
    span = caller.child(name, "server")
    span.set(
        {
            "http.request.method": method or "_OTHER",
            "http.route": route,
            "url.scheme": request.scope.get("scheme"),
        }
    )
    TRACE_ID.set(span.trace_id)
    return span


def end_request_span(context: RequestContext, status: int) -> None:
    span = context.span
    failure = context.failure
    span.set(
        {
            "http.response.status_code": status,
            "rayloom.key.id": context.key.id if context.key else None,
            "rayloom.error.code": failure.code if failure else None,
        }
    )
    # A 4xx is no error of the server's. A stream can fail after its status of 200 was sent.
    if failure and failure.status >= 500:
        span.end(error_type_of(failure))
    elif status >= 500:
        span.end(str(status))
    else:
        span.end()
