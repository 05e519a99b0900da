"""Writes an ingress's reply to the client."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from starlette.types import Message, Send

from deployments.proxy.slow_clients import LagLimitedSend

logger = logging.getLogger(__name__)


class ReplyWriter:
    """Writes each message as it arrives. Only a client that is behind needs a queue and a task."""

    def __init__(self, send: Send, request_id: bytes, on_end: Callable[[], None]) -> None:
        """`on_end` is called when the reply has been written, or has been broken off."""
        self.has_started = False
        self._send = send
        self._send_now = send.send_now if isinstance(send, LagLimitedSend) else None
        self._request_id = request_id
        self._on_end = on_end
        self._backlog: deque[Message] = deque()
        self._catching_up: asyncio.Task[None] | None = None
        self._is_last_queued = False
        self._is_download = False
        self._on_caught_up: Callable[[], None] | None = None

    def start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self.has_started = True
        self._is_download = any(name == b"content-disposition" for name, _ in headers)
        if self._is_download and isinstance(self._send, LagLimitedSend):
            self._send.adds_up_lag = False
        headers.append((b"x-request-id", self._request_id))
        self._write({"type": "http.response.start", "status": status, "headers": headers})

    def write_body(self, body: bytes, is_last: bool) -> None:
        self._write({"type": "http.response.body", "body": body, "more_body": not is_last})
        if is_last:
            self._end_after_backlog()

    def when_ready(self, ask_for_more: Callable[[], None]) -> None:
        """A slow client must not hold a place in a model, so most replies wait here for it.

        A download holds no such place and may be large, so it comes at its client's pace.
        """
        if self._is_download and self._catching_up is not None:
            self._on_caught_up = ask_for_more
        else:
            ask_for_more()

    def break_off(self) -> None:
        """Ends a reply that has begun, so that the client sees that it is not whole."""
        self._end_after_backlog()

    def discard(self) -> None:
        if self._catching_up is not None:
            self._catching_up.cancel()

    def _write(self, message: Message) -> None:
        if self._catching_up is None:
            try:
                if self._send_now is not None and self._send_now(message):
                    return
            except Exception:
                self._give_up()
                return
            self._catching_up = asyncio.create_task(self._catch_up())
        self._backlog.append(message)

    async def _catch_up(self) -> None:
        try:
            while self._backlog:
                await self._send(self._backlog.popleft())
        except Exception:
            self._give_up()
            return
        self._catching_up = None
        if ask_for_more := self._on_caught_up:
            self._on_caught_up = None
            ask_for_more()
        if self._is_last_queued:
            self._on_end()

    def _end_after_backlog(self) -> None:
        self._is_last_queued = True
        if self._catching_up is None:
            self._on_end()

    def _give_up(self) -> None:
        """The usual cause is a connection that has just closed. No other request may suffer."""
        logger.debug("A reply could not be written.", exc_info=True)
        self._on_end()
