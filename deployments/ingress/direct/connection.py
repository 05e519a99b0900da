"""Runs the requests that one proxy sends, each in a task of its own."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from typing import Any

from starlette.types import ASGIApp, Message, Scope

from deployments.ingress.direct import wire
from deployments.ingress.direct.repeatable import is_repeatable

logger = logging.getLogger(__name__)


class ProxyConnection(wire.Connection):
    """An ingress's connection to one proxy."""

    def __init__(self, app: ASGIApp, on_open: Callable[["ProxyConnection"], None]) -> None:
        super().__init__()
        self.requests: dict[int, _Request] = {}
        """The requests whose tasks have not ended, by number."""
        self._app = app
        self._on_open = on_open

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._on_open(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for request in self.requests.values():
            request.cancel()

    def handle(self, kind: int, number: int, payload: Any) -> None:
        if kind == wire.REQUEST:
            self.requests[number] = _Request(self, number, self._app, payload)
        elif request := self.requests.get(number):
            request.handle(kind, payload)


class _Request:
    """One request's task, and the `receive` and `send` that the ASGI app gets for it."""

    def __init__(self, connection: ProxyConnection, number: int, app: ASGIApp, scope: Scope):
        self._connection = connection
        self._number = number
        self._body = bytearray()
        self._has_unread_body = False
        self._has_whole_body = False
        self._is_proxy_waiting = False
        self._has_news = asyncio.Event()
        self._reply_body = wire.BodyWriter(connection, number)
        self._is_answered = False
        self._is_cancelled = False
        self._is_granted = False
        # In a tunnel, the context variables at hand are those of the tunnel's own Serve request.
        self._task = asyncio.create_task(self._run(app, scope), context=contextvars.Context())
        # A task that is cancelled before its first step would never reach a `finally`.
        self._task.add_done_callback(self._end)

    def handle(self, kind: int, payload: Any) -> None:
        if kind in (wire.BODY, wire.LAST_BODY):
            self._body += payload
            self._has_unread_body = True
            self._has_whole_body = kind == wire.LAST_BODY
            self._has_news.set()
        elif kind == wire.WINDOW_FULL:
            self._is_proxy_waiting = True
            self._has_news.set()
        elif kind == wire.CONTINUE:
            self._reply_body.resume()
        elif kind == wire.GRANT:
            self._is_granted = True
            self._has_news.set()
        elif kind == wire.CANCEL:
            self.cancel()

    def cancel(self) -> None:
        """Does nothing to a request that is already cleaning up, as that bills its tokens."""
        if not self._is_answered and not self._is_cancelled:
            self._is_cancelled = True
            self._task.cancel()

    async def _run(self, app: ASGIApp, scope: Scope) -> None:
        try:
            if not is_repeatable(scope):
                await self._claim()
            await app(scope, self._receive, self._send)
        except Exception:
            logger.exception("A request to %r failed.", scope["path"])

    async def _claim(self) -> None:
        """Makes sure that the proxy will not send this request again if this ingress is lost.

        Only the proxy's answer makes it sure, as a message can be lost together with its sender.
        """
        self._connection.post(wire.CLAIM, self._number)
        while not self._is_granted:
            self._has_news.clear()
            await self._has_news.wait()

    def _end(self, _task: asyncio.Task[None]) -> None:
        del self._connection.requests[self._number]
        # A cancelled task keeps its frames, which refer to this object and so would form a cycle.
        del self._task
        if not self._is_answered and not self._is_cancelled:
            self._connection.post(wire.ABORT, self._number)

    async def _receive(self) -> Message:
        while not self._has_unread_body:
            if self._is_answered or self._is_cancelled:
                return {"type": "http.disconnect"}
            if self._is_proxy_waiting:
                self._is_proxy_waiting = False
                self._connection.post(wire.CONTINUE, self._number)
            self._has_news.clear()
            await self._has_news.wait()
        body = bytes(self._body)
        self._body.clear()
        self._has_unread_body = False
        return {"type": "http.request", "body": body, "more_body": not self._has_whole_body}

    async def _send(self, message: Message) -> None:
        if self._is_cancelled:
            return
        if message["type"] == "http.response.start":
            head = (message["status"], list(message.get("headers", ())))
            self._connection.post(wire.REPLY, self._number, head)
            return
        is_last = not message.get("more_body", False)
        await self._reply_body.write(message.get("body", b""), is_last)
        if is_last:
            self._is_answered = True
            self._has_news.set()
