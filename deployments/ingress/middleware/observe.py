"""The outermost middleware: reply headers, request metrics and the access log."""

import logging
import logging.handlers
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.config import AppConfig
from deployments.ingress.access.auth import PROBES
from deployments.ingress.http.addresses import client_address
from deployments.ingress.http.errors import to_json
from deployments.ingress.http.request_context import SCOPE_KEY, RequestContext
from deployments.ingress.http.routing import route_pattern
from deployments.ingress.metrics import IngressMetrics

logger = logging.getLogger(__name__)

_SECURITY_HEADERS = {
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "no-referrer",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
}
_CLIENT_HUNG_UP = 499
# Reading these is logged only when it fails: probes, scrapes, and what an open console asks for.
_QUIET_ROUTES = {*PROBES, "/metrics", "/admin/models", "/", "/ui/{name}"}


class ObserveMiddleware:
    def __init__(self, app: ASGIApp, config: AppConfig, metrics: IngressMetrics) -> None:
        self._app = app
        self._config = config
        self._metrics = metrics
        self._access_log = _open_access_log(config) if config.access_log else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        context = scope[SCOPE_KEY] = RequestContext(self._config)
        status, complete, writing_s = 0, False, 0.0

        async def observed_send(message: Message) -> None:
            nonlocal status, complete, writing_s
            if message["type"] == "http.response.start":
                status, headers = message["status"], _SECURITY_HEADERS | context.reply_headers
                message["headers"] = [
                    *message["headers"],
                    *((k.encode(), v.encode()) for k, v in headers.items()),
                ]
            else:
                complete = not message.get("more_body", False)
            before = time.monotonic()
            await send(message)
            writing_s += time.monotonic() - before

        try:
            with self._metrics.active.track_inprogress():
                await self._app(scope, receive, observed_send)
        finally:
            self._metrics.write.observe(writing_s)
            self._record(Request(scope), context, status if complete else _CLIENT_HUNG_UP)

    def _record(self, request: Request, context: RequestContext, status: int) -> None:
        metrics, failure = self._metrics, context.failure
        route, seconds = route_pattern(request), time.monotonic() - context.started
        metrics.requests.labels(route, status).inc()
        metrics.duration.labels(route, status).observe(seconds)
        if status == _CLIENT_HUNG_UP:
            metrics.cancellations.labels(route).inc()
        if failure:
            metrics.errors.labels(failure.code).inc()
            if failure.status in (401, 403):
                metrics.auth_failures.labels(failure.code).inc()
            elif failure.status == 429:
                metrics.rate_limited.labels(failure.param).inc()
        if self._access_log is None or (
            route in _QUIET_ROUTES and request.method != "POST" and not failure
        ):
            return
        usage, first_token_s = context.usage, context.first_token_s
        # An error's message is left out, as it may quote the request.
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "request_id": request.headers.get("x-request-id", "")[:128],
            "client": client_address(request, self._config.trusted_proxies),
            "method": request.method,
            "route": route,
            "status": status,
            "error": failure and failure.code,
            "key_id": context.key and context.key.id,
            "model": context.model,
            "prompt_tokens": usage and usage.prompt_tokens,
            "completion_tokens": usage and usage.completion_tokens,
            "cached_tokens": usage and usage.cached_tokens,
            "first_token_ms": first_token_s and round(1000 * first_token_s, 1),
            "duration_ms": round(1000 * seconds, 1),
        }
        self._access_log.handle(logging.makeLogRecord({"msg": to_json(entry)}))


def _open_access_log(config: AppConfig) -> logging.Handler:
    if config.access_log_file:
        try:
            return logging.handlers.WatchedFileHandler(Path(config.access_log_file).expanduser())
        except OSError as error:
            logger.error(
                "access_log_file cannot be opened, so the log goes to standard output: %s", error
            )
    return logging.StreamHandler(sys.stdout)
