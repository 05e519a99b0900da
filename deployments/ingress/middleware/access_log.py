"""The access log: a line of JSON for each request."""

import asyncio
import logging
import logging.handlers
import sys
from datetime import UTC, datetime
from pathlib import Path

from starlette.requests import Request

from deployments.config import AppConfig
from deployments.ingress.http.addresses import client_address
from deployments.ingress.http.errors import to_json
from deployments.ingress.http.request_context import RequestContext

logger = logging.getLogger(__name__)

_LONGEST_REQUEST_ID = 128


class AccessLog:
    """Never holds a prompt or a reply. Error messages stay out too, as they may quote a prompt."""

    def __init__(self, config: AppConfig) -> None:
        self._trusted_proxies = config.trusted_proxies
        self._handler = _open(config.access_log_file)
        self._unwritten: list[str] = []

    def write(self, request: Request, status: int) -> None:
        context = RequestContext.of(request)
        if context.route.polled and not context.failure:
            return
        usage = context.usage
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "request_id": request.headers.get("x-request-id", "")[:_LONGEST_REQUEST_ID],
            "trace_id": context.span.trace_id,
            "client": client_address(request, self._trusted_proxies),
            "method": request.method,
            "route": context.route.pattern,
            "status": status,
            "error": context.failure and context.failure.code,
            "key_id": context.key and context.key.id,
            "model": context.model,
            "prompt_tokens": usage and usage.prompt_tokens,
            "completion_tokens": usage and usage.completion_tokens,
            "cached_tokens": usage and usage.cached_tokens,
            "first_token_ms": context.first_token_s and _milliseconds(context.first_token_s),
            "duration_ms": _milliseconds(context.elapsed_s),
        }
        # The requests that end in one round of the event loop share one write.
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unwritten.append(to_json(entry))

    def _flush(self) -> None:
        lines = "\n".join(self._unwritten)
        self._unwritten.clear()
        self._handler.handle(logging.makeLogRecord({"msg": lines}))


def _milliseconds(seconds: float) -> float:
    return round(1000 * seconds, 1)


def _open(file_name: str | None) -> logging.Handler:
    if file_name:
        try:
            # This handler reopens the file after logrotate has moved it.
            return logging.handlers.WatchedFileHandler(Path(file_name).expanduser())
        except OSError as error:
            logger.error(
                "access_log_file cannot be opened, so the log goes to standard output: %s", error
            )
    return logging.StreamHandler(sys.stdout)
