"""Forwards requests to one ingress."""

import asyncio
import itertools
import logging
import uuid
from functools import partial
from typing import Any

from starlette.types import Message, Receive, Scope, Send

from deployments.ingress.direct import wire
from deployments.ingress.http.errors import quote
from deployments.proxy.lost import lost_reply
from deployments.proxy.reply import ReplyWriter

logger = logging.getLogger(__name__)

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
# A body is kept until its reply begins, so that it can be sent again. This is far more than is
# ever sent to an ingress that reads none of it.
_MOST_KEPT_BYTES = 16 * wire.WINDOW_BYTES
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

    async def forward(
        self, scope: Scope, root_path: str, receive: Receive, send: Send, may_repeat: bool
    ) -> Message | None:
        """Returns None when the reply has been written, or the client has left.

        If the ingress is lost, and another may run the request, returns what was read of its body.
        """
        number = self._latest_number = next(_request_numbers)
        forwarded = {key: scope[key] for key in _SCOPE_KEYS if key in scope}
        forwarded["root_path"] = root_path
        forwarded["headers"], request_id = _with_request_id(scope["headers"])
        request = _Request(self, number, forwarded, send, request_id, may_repeat)
        self._requests[number] = request
        # A body that has already arrived joins this batch, as reading it does not wait.
        self.post(wire.REQUEST, number, forwarded)
        try:
            await request.run(receive)
        finally:
            if number in self._requests:
                self.post(wire.CANCEL, number)
                self._remove(number)
        return request.handed_back

    def data_received(self, data: bytes) -> None:
        self.silent_rounds = 0
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        requests = self._requests.values()
        if requests:
            repeated = sum(request.kept_body is not None for request in requests)
            logger.warning(
                "Lost an ingress with %d requests, of which %d go to another.",
                len(requests),
                repeated,
            )
        for request in requests:
            if request.kept_body is None:
                request.fail()
            else:
                request.hand_back(bytes(request.kept_body))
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
            request.kept_body = None
            request.reply.start(*payload)
        elif kind == wire.LAST_BODY:
            request.reply.write_body(payload, is_last=True)
            self._remove(number)
        elif kind == wire.ABORT:
            request.fail()
            self._remove(number)
        elif kind == wire.WINDOW_FULL:
            request.reply.when_ready(partial(self.post, wire.CONTINUE, number))
        elif kind == wire.CONTINUE:
            request.body.resume()
        elif kind == wire.CLAIM:
            request.kept_body = None
            self.post(wire.GRANT, number)

    def _remove(self, number: int) -> None:
        del self._requests[number]
        self._close_if_drained()

    def _close_if_drained(self) -> None:
        if self.status is not None and not self.status.is_accepting:
            self.close_if_idle()


class _Request:
    """A request in flight. Its task reads from the client, and the connection writes the reply."""

    def __init__(
        self,
        connection: IngressConnection,
        number: int,
        scope: Scope,
        send: Send,
        request_id: bytes,
        may_repeat: bool,
    ) -> None:
        self.body = wire.BodyWriter(connection, number)
        self.reply = ReplyWriter(send, request_id, on_end=self._stop_reading)
        self.kept_body: bytearray | None = bytearray() if may_repeat else None
        """The body so far, for as long as the request may be sent to another ingress."""
        self.handed_back: Message | None = None
        self._has_whole_body = False
        self._scope = scope
        self._request_id = request_id
        self._task = asyncio.current_task()
        self._has_reply_ended = False

    async def run(self, receive: Receive) -> None:
        try:
            while (message := await receive())["type"] == "http.request":
                piece = message.get("body", b"")
                self._has_whole_body = not message.get("more_body", False)
                self._keep(piece)
                await self.body.write(piece, is_last=self._has_whole_body)
        except asyncio.CancelledError:
            is_own_cancel = self._has_reply_ended and self._task and self._task.uncancel() == 0
            if not is_own_cancel:
                raise
        finally:
            self.reply.discard()
            # The reply refers back to this object. Without it, no garbage collection is needed.
            del self.reply

    def hand_back(self, body: bytes) -> None:
        """Ends `run` with nothing written to the client."""
        has_more = not self._has_whole_body
        self.handed_back = {"type": "http.request", "body": body, "more_body": has_more}
        self._stop_reading()

    def fail(self) -> None:
        """Answers with a 503. If the reply has begun, the client sees it break off instead."""
        logger.warning(
            "ingress_lost: request %s to %s %s.",
            quote(self._request_id.decode("latin-1")),
            quote(self._scope["path"]),
            "breaks off" if self.reply.has_started else "gets a 503",
        )
        if self.reply.has_started:
            self.reply.break_off()
            return
        response = lost_reply(self._scope)
        self.reply.start(response.status_code, response.raw_headers)
        self.reply.write_body(bytes(response.body), is_last=True)

    def _keep(self, piece: bytes) -> None:
        if self.kept_body is None:
            return
        self.kept_body += piece
        if len(self.kept_body) > _MOST_KEPT_BYTES:
            self.kept_body = None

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
