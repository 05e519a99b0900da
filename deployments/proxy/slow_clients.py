"""Drops clients that stop reading or vanish.

Closing the connection is enough: the request is then cancelled, as whenever a client hangs up.
"""

import asyncio
import contextlib
import socket
import time
from collections.abc import Coroutine
from typing import Any, cast
from weakref import WeakSet

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class SlowClientMiddleware:
    """Closes the connection of a client that is silent, or behind its reply, for `timeout_s`."""

    def __init__(self, app: ASGIApp, timeout_s: int) -> None:
        self._app = app
        self._timeout_s = timeout_s
        # Uvicorn has one flow control object for each connection.
        self._known_flows: WeakSet[Any] = WeakSet()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # ASGI gives no access to a connection. But uvicorn's `send` is a bound method of an object
        # that holds the connection and its flow control.
        cycle: Any = getattr(send, "__self__", None)
        if hasattr(cycle, "transport") and hasattr(cycle, "flow"):
            if cycle.flow not in self._known_flows:
                self._known_flows.add(cycle.flow)
                _set_tcp_options(cycle.transport.get_extra_info("socket"), self._timeout_s)
            send = LagLimitedSend(send, cycle.transport, cycle.flow, self._timeout_s)
        await self._app(scope, receive, send)


class LagLimitedSend:
    """An ASGI `send` that aborts the connection when the client lags too far behind its reply.

    A stream does not wait for its client, so output that a client has not read piles up in the
    proxy's memory. The client's lag grows while a send is blocked, and shrinks at other times.
    """

    def __init__(self, send: Send, transport: asyncio.Transport, flow: Any, max_lag_s: int) -> None:
        self.adds_up_lag = True
        """False for a reply that waits for its client. Only a single long stall ends that."""
        self._send = send
        self._transport = transport
        self._flow = flow
        self._max_lag_s = max_lag_s
        self._lag_s = 0.0
        self._unblocked_at = 0.0

    async def __call__(self, message: Message) -> None:
        if not self._flow.write_paused:
            await self._send(message)
            return
        blocked_at = time.monotonic()
        self._lag_s = max(0, self._lag_s - (blocked_at - self._unblocked_at))
        patience_s = self._max_lag_s - self._lag_s
        abort_timer = asyncio.get_running_loop().call_later(patience_s, self._transport.abort)
        try:
            await self._send(message)
        finally:
            abort_timer.cancel()
        self._unblocked_at = time.monotonic()
        if self.adds_up_lag:
            self._lag_s += self._unblocked_at - blocked_at

    def send_now(self, message: Message) -> bool:
        """Sends a message with no task to await it. Returns False if the client is not ready."""
        if self._flow.write_paused:
            return False
        # Uvicorn's `send` waits only while writing is paused, so one step runs it to its end.
        sending = cast(Coroutine[Any, None, None], self._send(message))
        try:
            sending.send(None)
        except StopIteration:
            return True
        sending.close()
        raise RuntimeError("uvicorn's send waited although writing was not paused")


def _set_tcp_options(connection: socket.socket, timeout_s: int) -> None:
    """Has the kernel close a connection whose data or keep-alive probes go unanswered."""
    probe_interval_s = max(1, timeout_s // 3)
    # The options cannot be set if the connection has closed already, or outside Linux.
    with contextlib.suppress(OSError, AttributeError):
        # Without uvloop, a small write would wait up to 40 ms for the last one's acknowledgement.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, probe_interval_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, probe_interval_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * timeout_s)
