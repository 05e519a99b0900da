"""Drops clients that stop reading or vanish. This runs in Serve's proxy, the only place that sees their sockets.

Serve loads it through RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=deployments.proxy.middlewares. Closing the
connection is enough: the request is then cancelled like any other whose client hung up.
"""

import asyncio
import contextlib
import os
import socket

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.config import ConfigError

_VARIABLE = "RAYLOOM_CLIENT_TIMEOUT_S"


def client_timeout_s() -> int:
    given = os.environ.get(_VARIABLE, "").strip() or "30"
    if not given.isdecimal() or not 1 <= int(given) <= 3600:
        raise ConfigError(
            f"{_VARIABLE} should be a whole number of seconds from 1 to 3600 (got {given!r})"
        )
    return int(given)


def middlewares() -> list[Middleware]:
    return [Middleware(ClientWatch, timeout_s=client_timeout_s())]


class ClientWatch:
    def __init__(self, app: ASGIApp, timeout_s: int) -> None:
        self._app = app
        self._timeout_s = timeout_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # ASGI has no way to reach the connection, but uvicorn's `send` is a method of what holds it.
        transport = getattr(getattr(send, "__self__", None), "transport", None)
        if transport is None:
            await self._app(scope, receive, send)
            return
        with contextlib.suppress(
            OSError, AttributeError
        ):  # it has closed already, or this is not Linux
            self._have_kernel_watch(transport.get_extra_info("socket"))
        loop = asyncio.get_running_loop()
        behind_s, free_since = 0.0, loop.time()

        async def watched_send(message: Message) -> None:
            """What a slow reader has not taken piles up in the proxy, so it may only fall so far behind."""
            nonlocal behind_s, free_since
            started = loop.time()
            behind_s = max(0, behind_s - (started - free_since))
            timer = loop.call_later(self._timeout_s - behind_s, transport.abort)
            try:
                await send(message)
            finally:
                timer.cancel()
            free_since = loop.time()
            behind_s += free_since - started

        await self._app(scope, receive, watched_send)

    def _have_kernel_watch(self, connection: socket.socket) -> None:
        """It closes a connection whose data, or whose probes while it is idle, go unanswered for too long."""
        probe_s = max(1, self._timeout_s // 3)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, probe_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, probe_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * self._timeout_s)
