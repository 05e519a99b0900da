"""Drops clients that stop reading or vanish.

This code runs in Serve's HTTP proxy, the only process that sees the clients' sockets. Serve loads
it when RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH is `deployments.proxy.middlewares`. Closing the
connection is enough: Serve then cancels the request, as it does whenever a client hangs up.
"""

import asyncio
import contextlib
import os
import socket

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.config import ConfigError
from deployments.serve_variables import PROTECTED_SCOPE_KEY

_TIMEOUT_VARIABLE = "RAYLOOM_CLIENT_TIMEOUT_S"


def middlewares() -> list[Middleware]:
    """Returns the middleware for Serve to add to its proxy. Serve calls this as a proxy starts."""
    return [Middleware(SlowClientMiddleware, timeout_s=client_timeout_s())]


def client_timeout_s() -> int:
    """Reads from the environment how long a slow or silent client is waited for."""
    given = os.environ.get(_TIMEOUT_VARIABLE, "").strip() or "30"
    if not given.isdecimal() or not 1 <= int(given) <= 3600:
        raise ConfigError(
            f"{_TIMEOUT_VARIABLE} should be a whole number of seconds from 1 to 3600 "
            f"(got {given!r})"
        )
    return int(given)


class SlowClientMiddleware:
    """Closes the connection of a client that is silent, or behind its reply, for `timeout_s`."""

    def __init__(self, app: ASGIApp, timeout_s: int) -> None:
        self._app = app
        self._timeout_s = timeout_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        transport = _transport_of(send)
        if transport is not None:
            scope[PROTECTED_SCOPE_KEY] = True
            _set_tcp_timeouts(transport.get_extra_info("socket"), self._timeout_s)
            send = _LagLimitedSend(send, transport, self._timeout_s)
        await self._app(scope, receive, send)


class _LagLimitedSend:
    """An ASGI `send` that aborts the connection when the client lags too far behind its reply.

    Serve's streams have no backpressure, so output that a client has not read piles up in the
    proxy's memory. The client's lag grows while a send is blocked, and shrinks between sends.
    """

    def __init__(self, send: Send, transport: asyncio.Transport, max_lag_s: int) -> None:
        self._send = send
        self._transport = transport
        self._max_lag_s = max_lag_s
        self._loop = asyncio.get_running_loop()
        self._lag_s = 0.0
        self._last_send_ended = self._loop.time()

    async def __call__(self, message: Message) -> None:
        started = self._loop.time()
        idle_s = started - self._last_send_ended
        self._lag_s = max(0, self._lag_s - idle_s)
        abort_timer = self._loop.call_later(self._max_lag_s - self._lag_s, self._transport.abort)
        try:
            await self._send(message)
        finally:
            abort_timer.cancel()
        self._last_send_ended = self._loop.time()
        self._lag_s += self._last_send_ended - started


def _transport_of(send: Send) -> asyncio.Transport | None:
    """Finds a request's connection, to which ASGI itself gives no access.

    Uvicorn's `send` is a bound method of the object that holds the connection.
    """
    request_cycle = getattr(send, "__self__", None)
    return getattr(request_cycle, "transport", None)


def _set_tcp_timeouts(connection: socket.socket, timeout_s: int) -> None:
    """Has the kernel close a connection whose data or keep-alive probes go unanswered."""
    probe_interval_s = max(1, timeout_s // 3)
    # The options cannot be set if the connection has closed already, or outside Linux.
    with contextlib.suppress(OSError, AttributeError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, probe_interval_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, probe_interval_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * timeout_s)
