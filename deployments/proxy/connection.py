"""Forwards requests to one ingress."""

import asyncio
import itertools
import uuid
from typing import Any

from starlette.types import Receive, Scope, Send

from deployments.ingress.direct import wire
from deployments.proxy.reply import ReplyWriter

# Other middleware may have added values to a scope that cannot be pickled.
_SCOPE_KEYS = (
    "type",
    "asgi",
    "http_version",
    "method",
    "scheme",
    "path",
    "raw_path",
    "query_string",
    "client",
    "server",
)
_request_numbers = itertools.count(1)


class IngressConnection(wire.Connection):
    """A proxy's connection to one ingress, over a Unix socket or through a tunnel."""

    def __init__(self) -> None:
        super().__init__()
        self.status: wire.Status | None = None
        self.silent_rounds = 0
        """How many times the proxy has looked at the connection since it last carried anything."""
        self._requests: dict[int, _Request] = {}
        self._latest_number = 0

    def load(self) -> tuple[int, int]:
        """Orders connections by their requests in flight. Equal ones take turns."""
        return len(self._requests), self._latest_number

    def close_if_idle(self) -> None:
        if not self._requests and not self.is_closed:
            self.close()

    async def forward(self, scope: Scope, root_path: str, receive: Receive, send: Send) -> None:
        """Returns when the reply has been written, or the client has left."""
        number = self._latest_number = next(_request_numbers)
        forwarded = {key: scope[key] for key in _SCOPE_KEYS if key in scope}
        forwarded["root_path"] = root_path
        forwarded["headers"], request_id = _with_request_id(scope["headers"])
        request = self._requests[number] = _Request(self, number, send, request_id)
        # A body that has already arrived joins this batch, as reading it does not wait.
        self.post(wire.REQUEST, number, forwarded)
        try:
            await request.run(receive)
        finally:
            if number in self._requests:
                self.post(wire.CANCEL, number)
                self._remove(number)

    def data_received(self, data: bytes) -> None:
        self.silent_rounds = 0
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for request in self._requests.values():
            request.reply.fail()
        self._requests.clear()

    def handle(self, kind: int, number: int, payload: Any) -> None:
        request = self._requests.get(number)
        if request is None:
            if kind == wire.STATUS:
                self.status = payload
                self._close_if_drained()
        elif kind == wire.BODY:
            request.reply.write_body(payload, is_last=False)
        elif kind == wire.REPLY:
            request.reply.start(*payload)
        elif kind == wire.LAST_BODY:
            request.reply.write_body(payload, is_last=True)
            self._remove(number)
        elif kind == wire.ABORT:
            request.reply.fail()
            self._remove(number)
        elif kind == wire.WINDOW_FULL:
            # A slow client must not hold a place in the ingress, so its reply waits here.
            self.post(wire.CONTINUE, number)
        elif kind == wire.CONTINUE:
            request.body.resume()

    def _remove(self, number: int) -> None:
        del self._requests[number]
        self._close_if_drained()

    def _close_if_drained(self) -> None:
        if self.status is not None and not self.status.is_accepting:
            self.close_if_idle()


class _Request:
    """A request in flight. Its task reads from the client, and the connection writes the reply."""

    def __init__(
        self, connection: IngressConnection, number: int, send: Send, request_id: bytes
    ) -> None:
        self.body = wire.BodyWriter(connection, number)
        self.reply = ReplyWriter(send, request_id, on_end=self._stop_reading)
        self._task = asyncio.current_task()
        self._has_reply_ended = False

    async def run(self, receive: Receive) -> None:
        try:
            while (message := await receive())["type"] == "http.request":
                is_last = not message.get("more_body", False)
                await self.body.write(message.get("body", b""), is_last)
        except asyncio.CancelledError:
            is_own_cancel = self._has_reply_ended and self._task and self._task.uncancel() == 0
            if not is_own_cancel:
                raise
        finally:
            self.reply.discard()
            # The reply refers back to this object. Without it, no garbage collection is needed.
            del self.reply

    def _stop_reading(self) -> None:
        if self._task is not None and not self._has_reply_ended:
            self._has_reply_ended = True
            self._task.cancel()


def _with_request_id(headers: list[tuple[bytes, bytes]]) -> tuple[list[tuple[bytes, bytes]], bytes]:
    """Returns the headers and their X-Request-ID, which is added if the client sent none."""
    for name, value in headers:
        if name == b"x-request-id":
            return headers, value
    request_id = str(uuid.uuid4()).encode()
    return [*headers, (b"x-request-id", request_id)], request_id
