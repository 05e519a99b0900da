"""The middleware that sees every reply. It adds headers, and records metrics, log and trace."""

import time

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.config import AppConfig
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.metrics import IngressMetrics
from deployments.ingress.middleware.access_log import AccessLog
from deployments.ingress.middleware.request_span import end_request_span, start_request_span
from deployments.ingress.tracing.spans import Tracer

_SECURITY_HEADERS = {
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "no-referrer",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
}
# nginx's status for a client that left before the reply ended. It is recorded, but never sent.
_CLIENT_HUNG_UP = 499


class _ObservedReply:
    """Wraps ASGI's `send` for one reply, and notes how the reply went."""

    def __init__(self, send: Send, context: RequestContext) -> None:
        self.status = _CLIENT_HUNG_UP
        """The reply's own status counts only once its last byte has been sent."""
        self.writing_s = 0.0
        self._sent_status = 0
        self._send = send
        self._context = context

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._sent_status = message["status"]
            headers = _SECURITY_HEADERS | self._context.reply_headers
            added = [(name.encode(), value.encode()) for name, value in headers.items()]
            message["headers"] = [*message["headers"], *added]
        elif not message.get("more_body", False):
            self.status = self._sent_status
        started = time.monotonic()
        await self._send(message)
        self.writing_s += time.monotonic() - started


class ObserveMiddleware:
    """Records each request when it ends, however it ends."""

    def __init__(
        self, app: ASGIApp, config: AppConfig, metrics: IngressMetrics, tracer: Tracer
    ) -> None:
        self._app = app
        self._metrics = metrics
        self._tracer = tracer
        self._access_log = AccessLog(config) if config.access_log else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        context = RequestContext.of(request)
        reply = _ObservedReply(send, context)
        if self._tracer.is_on and not context.route.polled:
            context.span = start_request_span(self._tracer, request)
        self._metrics.active.inc()
        try:
            await self._app(scope, receive, reply.send)
        finally:
            self._metrics.active.dec()
            self._record_metrics(context, reply)
            if context.span.is_sampled:
                end_request_span(context, reply.status)
            if self._access_log:
                self._access_log.write(request, reply.status)

    def _record_metrics(self, context: RequestContext, reply: _ObservedReply) -> None:
        metrics = self._metrics
        route = context.route.pattern
        metrics.write.observe(reply.writing_s)
        metrics.requests.labels(route, reply.status).inc()
        metrics.duration.labels(route, reply.status).observe(context.elapsed_s)
        if reply.status == _CLIENT_HUNG_UP:
            metrics.cancellations.labels(route).inc()
        failure = context.failure
        if failure is None:
            return
        metrics.errors.labels(failure.code).inc()
        if failure.status in (401, 403):
            metrics.auth_failures.labels(failure.code).inc()
        elif failure.status == 429:
            metrics.rate_limited.labels(failure.param).inc()
